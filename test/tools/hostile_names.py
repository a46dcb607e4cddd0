"""Names that mean something to a browser, a terminal or a compiler."""

HOSTILE = [
    "</script><script>window.broken = 1</script>",
    "<img src=x onerror='window.broken = 1'> <!-- &amp; $data",
    '[bold red]x[/nothing] :smile: \x1b[2J\x9b"*/ \\\nüber',
    "__proto__",
]
