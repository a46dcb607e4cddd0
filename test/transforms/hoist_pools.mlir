// RUN: clathe-opt %s -p hoist-pools --split-input-file | filecheck %s

// CHECK-LABEL: inputs=["biased"
// CHECK: nn.pool {{.*}} : !nn.tensor<f32[1, 2, 2]>
// CHECK-NEXT: nn.conv {{.*}} : !nn.tensor<f32[1, 1, 2]>
// CHECK-NEXT: nn.map
nn.graph inputs=["biased"] (%0: !nn.tensor<f32[1, 2, 4]>) {
  %1 = nn.constant data=f32[1, 2, 1] [1.0, 2.0] : !nn.tensor<f32[1, 2, 1]>
  %2 = nn.conv %0, %1 strides=[1] before=[0] after=[0] : !nn.tensor<f32[1, 1, 4]>
  %3 = nn.map %2 (%4: f32) {
    %5 = arith.constant 3.0 : f32
    %6 = arith.addf %4, %5 : f32
    nn.yield %6
  } : !nn.tensor<f32[1, 1, 4]>
  %7 = nn.pool %3 strides=[2] before=[0] after=[0] kind="mean" window=[2] : !nn.tensor<f32[1, 1, 2]>
  nn.output %7 names=["y"]
}

// -----

// A maximum is not linear.
// CHECK-LABEL: inputs=["maximum"
// CHECK: nn.conv
// CHECK-NEXT: nn.pool
nn.graph inputs=["maximum"] (%0: !nn.tensor<f32[1, 2, 4]>) {
  %1 = nn.constant data=f32[1, 2, 1] [1.0, 2.0] : !nn.tensor<f32[1, 2, 1]>
  %2 = nn.conv %0, %1 strides=[1] before=[0] after=[0] : !nn.tensor<f32[1, 1, 4]>
  %3 = nn.pool %2 strides=[2] before=[0] after=[0] kind="max" window=[2] : !nn.tensor<f32[1, 1, 2]>
  nn.output %3 names=["y"]
}

// -----

// The convolution's result is needed as it is.
// CHECK-LABEL: inputs=["shared"
// CHECK: nn.conv
// CHECK-NEXT: nn.pool
nn.graph inputs=["shared"] (%0: !nn.tensor<f32[1, 2, 4]>) {
  %1 = nn.constant data=f32[1, 2, 1] [1.0, 2.0] : !nn.tensor<f32[1, 2, 1]>
  %2 = nn.conv %0, %1 strides=[1] before=[0] after=[0] : !nn.tensor<f32[1, 1, 4]>
  %3 = nn.pool %2 strides=[2] before=[0] after=[0] kind="mean" window=[2] : !nn.tensor<f32[1, 1, 2]>
  nn.output %2, %3 names=["full", "y"]
}
