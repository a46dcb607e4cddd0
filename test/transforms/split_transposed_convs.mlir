// RUN: clathe-opt %s -p split-transposed-convs --split-input-file | filecheck %s

// Each phase meets one tap.
// CHECK-LABEL: inputs=["whole"
// CHECK: data=f32[2, 1, 1] [2.0, 1.0]
// CHECK-NEXT: nn.conv {{.*}} before=[0] after=[0] : !nn.tensor<f32[1, 2, 4]>
// CHECK-NEXT: nn.reshape
// CHECK-NEXT: nn.transpose
// CHECK-NEXT: nn.reshape
// CHECK-NEXT: nn.output
nn.graph inputs=["whole"] (%0: !nn.tensor<f32[1, 1, 4]>) {
  %1 = nn.constant data=f32[1, 1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 1, 2]>
  %2 = nn.conv %0, %1 spread=[2] strides=[1] before=[1] after=[1] : !nn.tensor<f32[1, 1, 8]>
  nn.output %2 names=["y"]
}

// -----

// The result starts in the middle of a step, and one phase has a tap less.
// CHECK-LABEL: inputs=["trimmed"
// CHECK: data=f32[2, 1, 2] [1.0, 3.0, 0.0, 2.0]
// CHECK: nn.slice {{.*}} starts=[0, 0, 1]
nn.graph inputs=["trimmed"] (%0: !nn.tensor<f32[1, 1, 4]>) {
  %1 = nn.constant data=f32[1, 1, 3] [1.0, 2.0, 3.0] : !nn.tensor<f32[1, 1, 3]>
  %2 = nn.conv %0, %1 spread=[2] strides=[1] before=[1] after=[1] : !nn.tensor<f32[1, 1, 7]>
  nn.output %2 names=["y"]
}

// -----

// A stride is left alone.
// CHECK-LABEL: inputs=["strided"
// CHECK: spread=[2]
nn.graph inputs=["strided"] (%0: !nn.tensor<f32[1, 1, 4]>) {
  %1 = nn.constant data=f32[1, 1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 1, 2]>
  %2 = nn.conv %0, %1 spread=[2] strides=[3] before=[0] after=[0] : !nn.tensor<f32[1, 1, 2]>
  nn.output %2 names=["y"]
}

// -----

// So is a dilation.
// CHECK-LABEL: inputs=["dilated"
// CHECK: spread=[2]
nn.graph inputs=["dilated"] (%0: !nn.tensor<f32[1, 1, 4]>) {
  %1 = nn.constant data=f32[1, 1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 1, 2]>
  %2 = nn.conv %0, %1 spread=[2] strides=[1] dilations=[3] before=[0] after=[0] : !nn.tensor<f32[1, 1, 4]>
  nn.output %2 names=["y"]
}

// -----

// So are groups.
// CHECK-LABEL: inputs=["grouped"
// CHECK: spread=[2]
nn.graph inputs=["grouped"] (%0: !nn.tensor<f32[1, 2, 4]>) {
  %1 = nn.constant data=f32[2, 1, 2] [1.0, 2.0, 3.0, 4.0] : !nn.tensor<f32[2, 1, 2]>
  %2 = nn.conv %0, %1 groups=2 spread=[2] strides=[1] before=[0] after=[0] : !nn.tensor<f32[1, 2, 6]>
  nn.output %2 names=["y"]
}

// -----

// The weights are not constant.
// CHECK-LABEL: inputs=["variable"
// CHECK: spread=[2]
nn.graph inputs=["variable", "w"] (%0: !nn.tensor<f32[1, 1, 4]>, %1: !nn.tensor<f32[1, 1, 2]>) {
  %2 = nn.conv %0, %1 spread=[2] strides=[1] before=[0] after=[0] : !nn.tensor<f32[1, 1, 6]>
  nn.output %2 names=["y"]
}
