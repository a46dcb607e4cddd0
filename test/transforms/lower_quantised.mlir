// RUN: clathe-opt %s -p propagate-quantised,lower-quantised,fold-constants,simplify-graph --split-input-file | filecheck %s

// The padding is the zero point, and 3 times the sum of the weights is taken off afterwards.
// CHECK-LABEL: inputs=["integers"]
// CHECK: nn.conv {{.*}}fill=3 {{.*}} : !nn.tensor<i32[1, 1, 2]>
// CHECK: arith.constant 18 : i32
// CHECK: arith.subi
// CHECK-NOT: nn.dequantise
nn.graph inputs=["integers"] (%q: !nn.tensor<u8[1, 1, 2]>) {
  %three = nn.constant data=i32[1, 1, 1] [3] : !nn.tensor<i32[1, 1, 1]>
  %none = nn.constant data=i32[1, 1, 1] [0] : !nn.tensor<i32[1, 1, 1]>
  %half = nn.constant data=f32[1, 1, 1] [0.5] : !nn.tensor<f32[1, 1, 1]>
  %bytes = nn.constant data=i8[1, 1, 3] [1, 2, 3] : !nn.tensor<i8[1, 1, 3]>
  %x = nn.dequantise %q, %three, %half : !nn.tensor<f32[1, 1, 2]>
  %w = nn.dequantise %bytes, %none, %half : !nn.tensor<f32[1, 1, 3]>
  %y = nn.conv %x, %w strides=[1] before=[1] after=[1] : !nn.tensor<f32[1, 1, 2]>
  nn.output %y names=["y"]
}

// -----

// One quantised operand is not enough.
// CHECK-LABEL: inputs=["floats"]
// CHECK: nn.matmul {{.*}} : !nn.tensor<f32[2, 1]>
nn.graph inputs=["floats"] (%x: !nn.tensor<f32[2, 2]>) {
  %none = nn.constant data=i32[1, 1] [0] : !nn.tensor<i32[1, 1]>
  %bytes = nn.constant data=i8[2, 1] [1, 2] : !nn.tensor<i8[2, 1]>
  %w = nn.dequantise %bytes, %none : !nn.tensor<f32[2, 1]>
  %y = nn.matmul %x, %w : !nn.tensor<f32[2, 1]>
  nn.output %y names=["y"]
}

// -----

// A round trip through floats disappears, but not one that changes the scale.
// CHECK-LABEL: inputs=["trip"]
// CHECK: %[[SAME:.*]] = nn.transpose {{.*}} : !nn.tensor<u8[3, 2]>
// CHECK: arith.constant 2.5{{0*}}e-01 : f32
// CHECK-NOT: arith.divf
// CHECK: nn.output %[[SAME]],
nn.graph inputs=["trip"] (%q: !nn.tensor<u8[2, 3]>) {
  %zero = nn.constant data=i32[1, 1] [7] : !nn.tensor<i32[1, 1]>
  %half = nn.constant data=f32[1, 1] [0.5] : !nn.tensor<f32[1, 1]>
  %two = nn.constant data=f32[1, 1] [2.0] : !nn.tensor<f32[1, 1]>
  %x = nn.dequantise %q, %zero, %half : !nn.tensor<f32[2, 3]>
  %t = nn.transpose %x permutation=[1, 0] : !nn.tensor<f32[3, 2]>
  %same = nn.quantise %t, %zero, %half : !nn.tensor<u8[3, 2]>
  %other = nn.quantise %x, %zero, %two : !nn.tensor<u8[2, 3]>
  nn.output %same, %other names=["same", "other"]
}
