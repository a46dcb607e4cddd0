// xDSL's own tool sees the dialects, the passes, the output format and the importer.

// RUN: xdsl-opt %s -p fuse-elementwise,assign-layouts,share-buffers,plan-memory | xdsl-opt -p generate-kernels | xdsl-opt | filecheck %s
// CHECK: ocl.kernel
// CHECK: buf.input key="x"

// RUN: xdsl-opt %s -t opencl | filecheck %s --check-prefix OPENCL
// OPENCL: void rows_0(

// RUN: %python -c "import onnx, sys; onnx.save(onnx.parser.parse_model('<ir_version: 9, opset_import: [\"\": 17]> g (float[n] x) => (float[n] y) { y = Relu (x) }'), sys.argv[1])" %t.onnx
// RUN: xdsl-opt %t.onnx -f 'onnx{shapes="n=5"}' | filecheck %s --check-prefix ONNX
// ONNX: nn.graph inputs=["x"] (%{{.*}}: !nn.tensor<f32[5]>)
// ONNX: nn.map
nn.graph inputs=["x"] (%x: !nn.tensor<f32[4, 64]>) {
  %y = nn.softmax %x axes=[1] : !nn.tensor<f32[4, 64]>
  nn.output %y names=["y"]
}
