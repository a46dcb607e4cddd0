// RUN: clathe-opt %s -p recognise-rolls --split-input-file | filecheck %s

// Rolls of two axes become one op.
// CHECK-LABEL: inputs=["rolled"
// CHECK-NEXT: nn.generate %0 kind="roll"
// CHECK-NOT: nn.concat
// CHECK: nn.output
nn.graph inputs=["rolled"] (%0: !nn.tensor<f32[4, 6]>) {
  %1 = nn.slice %0 starts=[1, 0] steps=[1, 1] : !nn.tensor<f32[3, 6]>
  %2 = nn.slice %0 starts=[0, 0] steps=[1, 1] : !nn.tensor<f32[1, 6]>
  %3 = nn.concat %1, %2 axis=0 : !nn.tensor<f32[4, 6]>
  %4 = nn.slice %3 starts=[0, 2] steps=[1, 1] : !nn.tensor<f32[4, 4]>
  %5 = nn.slice %3 starts=[0, 0] steps=[1, 1] : !nn.tensor<f32[4, 2]>
  %6 = nn.concat %4, %5 axis=1 : !nn.tensor<f32[4, 6]>
  nn.output %6 names=["y"]
}

// -----

// The slices overlap.
// CHECK-LABEL: inputs=["overlap"
// CHECK: nn.concat
nn.graph inputs=["overlap"] (%0: !nn.tensor<f32[4]>) {
  %1 = nn.slice %0 starts=[1] steps=[1] : !nn.tensor<f32[2]>
  %2 = nn.slice %0 starts=[0] steps=[1] : !nn.tensor<f32[2]>
  %3 = nn.concat %1, %2 axis=0 : !nn.tensor<f32[4]>
  nn.output %3 names=["y"]
}

// -----

// The slices are of two tensors.
// CHECK-LABEL: inputs=["two"
// CHECK: nn.concat
nn.graph inputs=["two", "z"] (%0: !nn.tensor<f32[4]>, %1: !nn.tensor<f32[4]>) {
  %2 = nn.slice %0 starts=[1] steps=[1] : !nn.tensor<f32[3]>
  %3 = nn.slice %1 starts=[0] steps=[1] : !nn.tensor<f32[1]>
  %4 = nn.concat %2, %3 axis=0 : !nn.tensor<f32[4]>
  nn.output %4 names=["y"]
}
