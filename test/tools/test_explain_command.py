"""``clathe explain``, and its page in a headless browser."""

import json
import shutil

import clathe
import onnx
import pytest
from hostile_names import HOSTILE
from small_models import parsed

_QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


@pytest.fixture
def copying(folder):
    """A model whose output is its input."""
    b = clathe.Builder()
    clathe.write_module(b.finish({"y": b.input("x", (2, 3))}), "copy.mlir")


def test_table_gives_reasons(command, copying):
    text = command("explain", "net.onnx").out
    assert all(part in text for part in ("time (us)", "add, conv, relu", "not written in place"))
    (node,) = json.loads(command("explain", "copy.mlir", "--format", "json").out)["nodes"]
    assert node["reason"] in command("explain", "copy.mlir").out


def test_json_holds_the_report_and_each_kernel(command, device, folder):
    assert command("explain", "net.onnx", "-o", "out.JSON").status == 0
    described = json.loads((folder / "out.JSON").read_text())
    for node in described["nodes"]:
        assert node.pop("time_us") >= 0
        assert all(f"{key}(" in described["sources"][key] for key in node["kernels"])
    report = clathe.compile("net.onnx", device=device, shapes={"batch": 1}).report()
    assert {key: described[key] for key in report} == report


@pytest.mark.parametrize(("options", "vendor"), [("", True), ("--disable vendor", False)])
def test_other_hardware_without_times(command, options, vendor):
    common = "--no-times --compile-for sm_80 --precision f16 --shape batch=64 --format json"
    described = json.loads(command("explain", "net.onnx", *f"{common} {options}".split()).out)
    assert "time_us" not in described["nodes"][0]
    assert any("mma.sync" in source for source in described["sources"].values()) == vendor


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_QUIET)


@pytest.fixture
def show(browser, command, folder):
    """Opens a model's page. No script may fail, and nothing but the file may be requested."""
    page, problems, address = browser.new_page(), [], (folder / "page.html").as_uri()
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: request.url == address or problems.append(request.url))

    def open_page(*arguments):
        assert command("explain", *arguments, "-o", "page.html").status == 0
        page.goto(address)
        return page, json.loads(page.text_content("#data"))

    yield open_page
    page.close()
    assert not problems


def test_page_draws_the_graph_and_the_arena(show):
    page, report = show("net.onnx", "--layout", "second=nChw4c")
    nodes, frames = report["nodes"], page.locator(".node .frame").all()
    colours = {(node["layout"], frame.get_attribute("fill")) for node, frame in zip(nodes, frames)}
    assert len(frames) == len(nodes)
    assert len(colours) == len(dict(colours)) == len({fill for _, fill in colours}) > 1
    tops = {node["name"]: frame.bounding_box()["y"] for node, frame in zip(nodes, frames)}
    assert all(tops[source] < tops[node["name"]] for node in nodes for source in node["after"])
    assert page.locator(".buffer").count() == len(report["buffers"]) > 0
    assert page.locator(".time").count() == len(nodes)


def test_page_selects_searches_and_sorts(show):
    page, report = show("net.onnx")
    nodes = report["nodes"]
    page.locator(".node").first.click()
    assert page.text_content("aside pre") == report["sources"][nodes[0]["kernels"][0]]
    page.keyboard.press("ArrowRight")
    assert page.text_content("aside h2") == f"1. {nodes[1]['name']}"
    page.locator(".buffer").first.dispatch_event("click")
    assert page.text_content("aside h2").startswith(f"{report['buffers'][0]['first']}. ")
    page.click("#show-table")
    page.click("th:has-text('Time') button")
    slowest = max(nodes, key=lambda node: node["time_us"])
    assert page.text_content("tbody td:nth-child(2)") == slowest["name"]
    page.fill("#search", "RELU")
    assert page.locator("tbody tr:visible td:nth-child(2)").all_text_contents() == ["conv"]


def test_page_says_why_a_copy_remains(show, copying):
    page, report = show("copy.mlir", "--no-times")
    assert report["nodes"][0]["reason"] in page.text_content("aside")
    assert page.locator(".copy").count() == 1


def test_page_of_a_model_with_no_nodes(show):
    b = clathe.Builder()
    clathe.write_module(b.finish({"y": b.relu(b.input("x", (0, 3)))}), "empty.mlir")
    page, _ = show("empty.mlir")
    assert (page.locator(".box").count(), page.locator(".node").count()) == (2, 0)


def test_names_stay_text_in_the_page(show):
    page, report = show("hostile.onnx")
    assert page.locator(".node > title").all_text_contents() == HOSTILE
    for number, name in enumerate(HOSTILE):
        page.locator(".node").nth(number).click()
        assert page.text_content("aside h2") == f"{number}. {name}"
    assert page.evaluate("[window.broken, document.images.length]") == [None, 0]
    assert not any(name in source for name in HOSTILE for source in report["sources"].values())


def test_nodes_name_their_launch(command):
    def nodes(*options):
        arguments = "net.onnx", "--no-times", "--compile-for", "sm_90", "--format", "json"
        return json.loads(command("explain", *arguments, *options).out)["nodes"]

    assert {(node["launch"], node["chain"]) for node in nodes()} == {(0, "chain_0")}
    apart = nodes("--disable", "chaining")
    assert [node["launch"] for node in apart] == list(range(len(apart)))
    assert not any("chain" in node for node in apart)
    assert "chain_0" in command("explain", "net.onnx", "--no-times", "--compile-for", "sm_90").out


def test_nodes_are_named_after_their_anchors(command):
    graph = """g (float[2, 8, 16] x) => (float[2, 8, 16] y) {
        a_joined = Concat <axis = 1> (x)
        m_mean = ReduceMean <axes = [2]> (a_joined)
        b_centred = Sub (a_joined, m_mean)
        c_square = Mul (b_centred, b_centred)
        d_variance = ReduceMean <axes = [2]> (c_square)
        e_root = Sqrt (d_variance)
        f_norm = Div (b_centred, e_root)
        g_keys = Transpose <perm = [0, 2, 1]> (f_norm)
        h_scores = MatMul (f_norm, g_keys)
        s_softmax = Softmax (h_scores)
        i_mixed = MatMul (s_softmax, f_norm)
        j_joined = Concat <axis = 1> (i_mixed)
        y = Softmax (j_joined)
    }"""
    onnx.save(parsed(graph), "block.onnx")
    options = "--no-times", "--compile-for", "cpu", "--format", "json"
    nodes = json.loads(command("explain", "block.onnx", *options).out)["nodes"]
    names = {node["kind"]: node["name"] for node in nodes if node["kind"] != "reorder"}
    assert names == {"norm": "m_mean", "attention": "s_softmax", "softmax": "y"}
    assert all(node["original_names"] == sorted(node["original_names"]) for node in nodes)
