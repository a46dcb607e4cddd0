// RUN: clathe-opt %s --split-input-file --compile-for cpu --compile-to kernel | filecheck %s
// RUN: clathe-opt %s --split-input-file --compile-for gpu --compile-to kernel | filecheck %s --check-prefix NONE
// RUN: clathe-opt %s --split-input-file --compile-for cpu --disable chaining --compile-to kernel | filecheck %s --check-prefix NONE
// RUN: clathe-opt %s --split-input-file --compile-for cpu -t opencl | filecheck %s --check-prefix SOURCE

// NONE-NOT: ocl.relay

// CHECK-LABEL: buf.input key="long"
// CHECK: ocl.relay key="relay_0"
// CHECK-COUNT-10: ocl.node
// SOURCE: void rows_0_tile(
// SOURCE: void relay_0(
nn.graph inputs=["long"] (%0: !nn.tensor<f32[16, 16]>) {
  %1 = nn.softmax %0 axes=[1] : !nn.tensor<f32[16, 16]>
  %2 = nn.softmax %1 axes=[1] : !nn.tensor<f32[16, 16]>
  %3 = nn.softmax %2 axes=[1] : !nn.tensor<f32[16, 16]>
  %4 = nn.softmax %3 axes=[1] : !nn.tensor<f32[16, 16]>
  %5 = nn.softmax %4 axes=[1] : !nn.tensor<f32[16, 16]>
  %6 = nn.softmax %5 axes=[1] : !nn.tensor<f32[16, 16]>
  %7 = nn.softmax %6 axes=[1] : !nn.tensor<f32[16, 16]>
  %8 = nn.softmax %7 axes=[1] : !nn.tensor<f32[16, 16]>
  %9 = nn.softmax %8 axes=[1] : !nn.tensor<f32[16, 16]>
  %10 = nn.softmax %9 axes=[1] : !nn.tensor<f32[16, 16]>
  nn.output %10 names=["y"]
}

// -----

// A few launches cost too little.
// CHECK-LABEL: buf.input key="short"
// CHECK-NOT: ocl.relay
nn.graph inputs=["short"] (%0: !nn.tensor<f32[16, 16]>) {
  %1 = nn.softmax %0 axes=[1] : !nn.tensor<f32[16, 16]>
  %2 = nn.softmax %1 axes=[1] : !nn.tensor<f32[16, 16]>
  nn.output %2 names=["y"]
}
