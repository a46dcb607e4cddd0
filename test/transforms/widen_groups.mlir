// RUN: clathe-opt %s -p widen-groups --split-input-file | filecheck %s

// A CPU wants whole vectors of outputs.
// CHECK-LABEL: inputs=["cpu"
// CHECK: data=f32[8, 2, 1] [1.0, 0.0, 2.0, 0.0, 3.0, 0.0, 4.0, 0.0, 0.0, 5.0, 0.0, 6.0, 0.0, 7.0, 0.0, 8.0]
// CHECK-NOT: groups=
// CHECK: nn.output
nn.graph inputs=["cpu"] (%0: !nn.tensor<f32[1, 2, 2]>) {
  %1 = nn.constant data=f32[8, 1, 1] [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0] : !nn.tensor<f32[8, 1, 1]>
  %2 = nn.conv %0, %1 groups=2 strides=[1] before=[0] after=[0] : !nn.tensor<f32[1, 8, 2]>
  nn.output %2 names=["y"]
}

// -----

// Tensor cores want 32 channels. No factor gives that, so the best one is taken.
// CHECK-LABEL: inputs=["tensor_cores"
// CHECK: data=f32[8, 4, 1]
builtin.module attributes {nn.target = #nn.target<sm_80>, nn.precision = #nn.text<"f16">} {
  nn.graph inputs=["tensor_cores"] (%0: !nn.tensor<f32[1, 4, 2]>) {
    %1 = nn.constant data=f32[8, 1, 1] [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0] : !nn.tensor<f32[8, 1, 1]>
    %2 = nn.conv %0, %1 groups=4 strides=[1] before=[0] after=[0] : !nn.tensor<f32[1, 8, 2]>
    nn.output %2 names=["y"]
  }
}

// -----

// Merging would only add work.
// CHECK-LABEL: inputs=["wasteful"
// CHECK: groups=3
nn.graph inputs=["wasteful"] (%0: !nn.tensor<f32[1, 3, 2]>) {
  %1 = nn.constant data=f32[9, 1, 1] [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0] : !nn.tensor<f32[9, 1, 1]>
  %2 = nn.conv %0, %1 groups=3 strides=[1] before=[0] after=[0] : !nn.tensor<f32[1, 9, 2]>
  nn.output %2 names=["y"]
}

// -----

// The groups are wide enough.
// CHECK-LABEL: inputs=["wide"
// CHECK: groups=2
nn.graph inputs=["wide"] (%0: !nn.tensor<f32[1, 2, 2]>) {
  %1 = nn.constant data=f32[16, 1, 1] [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0] : !nn.tensor<f32[16, 1, 1]>
  %2 = nn.conv %0, %1 groups=2 strides=[1] before=[0] after=[0] : !nn.tensor<f32[1, 16, 2]>
  nn.output %2 names=["y"]
}

// -----

// Depthwise convolutions have their own kernel.
// CHECK-LABEL: inputs=["depthwise"
// CHECK: groups=8
nn.graph inputs=["depthwise"] (%0: !nn.tensor<f32[1, 8, 2]>) {
  %1 = nn.constant data=f32[8, 1, 1] [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0] : !nn.tensor<f32[8, 1, 1]>
  %2 = nn.conv %0, %1 groups=8 strides=[1] before=[0] after=[0] : !nn.tensor<f32[1, 8, 2]>
  nn.output %2 names=["y"]
}

// -----

// The weights are not constant.
// CHECK-LABEL: inputs=["variable"
// CHECK: groups=2
nn.graph inputs=["variable", "w"] (%0: !nn.tensor<f32[1, 2, 2]>, %1: !nn.tensor<f32[8, 1, 1]>) {
  %2 = nn.conv %0, %1 groups=2 strides=[1] before=[0] after=[0] : !nn.tensor<f32[1, 8, 2]>
  nn.output %2 names=["y"]
}
