// RUN: clathe-opt %s -p fold-scales --split-input-file | filecheck %s

// A scale goes past the bias into the weights, and the shifts merge.
// CHECK-LABEL: inputs=["batch_norm"
// CHECK: data=f32[2, 1, 1, 1] [2.0, 6.0]
// CHECK: nn.conv
// CHECK: data=f32[1, 2, 1, 1] [3.0, 8.0]
// CHECK-NEXT: nn.map
// CHECK-NEXT: arith.addf
// CHECK-NOT: nn.map
// CHECK: nn.output
nn.graph inputs=["batch_norm"] (%0: !nn.tensor<f32[1, 1, 2, 2]>) {
  %1 = nn.constant data=f32[2, 1, 1, 1] [1.0, 2.0] : !nn.tensor<f32[2, 1, 1, 1]>
  %2 = nn.conv %0, %1 strides=[1, 1] before=[0, 0] after=[0, 0] : !nn.tensor<f32[1, 2, 2, 2]>
  %3 = nn.constant data=f32[1, 2, 1, 1] [1.0, 2.0] : !nn.tensor<f32[1, 2, 1, 1]>
  %4 = nn.map %2, %3 (%5: f32, %6: f32) {
    %7 = arith.addf %5, %6 : f32
    nn.yield %7
  } : !nn.tensor<f32[1, 2, 2, 2]>
  %5 = nn.constant data=f32[1, 2, 1, 1] [2.0, 3.0] : !nn.tensor<f32[1, 2, 1, 1]>
  %6 = nn.map %4, %5 (%7: f32, %8: f32) {
    %9 = arith.mulf %7, %8 : f32
    nn.yield %9
  } : !nn.tensor<f32[1, 2, 2, 2]>
  %7 = nn.constant data=f32[1, 2, 1, 1] [1.0, 2.0] : !nn.tensor<f32[1, 2, 1, 1]>
  %8 = nn.map %6, %7 (%9: f32, %10: f32) {
    %11 = arith.addf %9, %10 : f32
    nn.yield %11
  } : !nn.tensor<f32[1, 2, 2, 2]>
  nn.output %8 names=["y"]
}

// -----

// Another user of the weights still sees the old ones.
// CHECK-LABEL: inputs=["shared_weights"
// CHECK: %[[OLD:.*]] = nn.constant data=f32[1, 2] [1.0, 2.0]
// CHECK-NEXT: %[[NEW:.*]] = nn.constant data=f32[1, 2] [0.5, 1.0]
// CHECK-NEXT: nn.matmul %0, %[[NEW]]
// CHECK-NEXT: nn.matmul %0, %[[OLD]]
nn.graph inputs=["shared_weights"] (%0: !nn.tensor<f32[2, 1]>) {
  %1 = nn.constant data=f32[1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 2]>
  %2 = nn.matmul %0, %1 : !nn.tensor<f32[2, 2]>
  %3 = nn.map %2 (%4: f32) {
    %5 = arith.constant 2.0 : f32
    %6 = arith.divf %4, %5 : f32
    nn.yield %6
  } : !nn.tensor<f32[2, 2]>
  %4 = nn.matmul %0, %1 : !nn.tensor<f32[2, 2]>
  nn.output %3, %4 names=["y0", "y1"]
}

// -----

// The factor varies along another axis.
// CHECK-LABEL: inputs=["rows"
// CHECK: [1.0, 2.0]
// CHECK: nn.matmul
// CHECK: arith.mulf
nn.graph inputs=["rows"] (%0: !nn.tensor<f32[2, 1]>) {
  %1 = nn.constant data=f32[1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 2]>
  %2 = nn.matmul %0, %1 : !nn.tensor<f32[2, 2]>
  %3 = nn.constant data=f32[2, 1] [1.0, 2.0] : !nn.tensor<f32[2, 1]>
  %4 = nn.map %2, %3 (%5: f32, %6: f32) {
    %7 = arith.mulf %5, %6 : f32
    nn.yield %7
  } : !nn.tensor<f32[2, 2]>
  nn.output %4 names=["y"]
}

// -----

// The product has another user.
// CHECK-LABEL: inputs=["shared_product"
// CHECK: [1.0, 2.0]
// CHECK: nn.matmul
// CHECK: arith.mulf
nn.graph inputs=["shared_product"] (%0: !nn.tensor<f32[2, 1]>) {
  %1 = nn.constant data=f32[1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 2]>
  %2 = nn.matmul %0, %1 : !nn.tensor<f32[2, 2]>
  %3 = nn.map %2 (%4: f32) {
    %5 = arith.constant 2.0 : f32
    %6 = arith.mulf %4, %5 : f32
    nn.yield %6
  } : !nn.tensor<f32[2, 2]>
  nn.output %2, %3 names=["y0", "y1"]
}

// -----

// The factor is not finite.
// CHECK-LABEL: inputs=["infinite"
// CHECK: [1.0, 2.0]
// CHECK: nn.matmul
// CHECK: arith.mulf
nn.graph inputs=["infinite"] (%0: !nn.tensor<f32[2, 1]>) {
  %1 = nn.constant data=f32[1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 2]>
  %2 = nn.matmul %0, %1 : !nn.tensor<f32[2, 2]>
  %3 = nn.map %2 (%4: f32) {
    %5 = arith.constant 0x7f800000 : f32
    %6 = arith.mulf %4, %5 : f32
    nn.yield %6
  } : !nn.tensor<f32[2, 2]>
  nn.output %3 names=["y"]
}

// -----

// 16-bit weights are not rounded again.
// CHECK-LABEL: inputs=["half"
// CHECK: [1.0, 2.0]
// CHECK: nn.matmul
// CHECK: arith.mulf
nn.graph inputs=["half", "x"] (%0: !nn.tensor<f32[1]>, %1: !nn.tensor<f16[2, 1]>) {
  %2 = nn.constant data=f16[1, 2] [1.0, 2.0] : !nn.tensor<f16[1, 2]>
  %3 = nn.matmul %1, %2 : !nn.tensor<f16[2, 2]>
  %4 = nn.map %3 (%5: f32) {
    %6 = arith.constant 3.0 : f32
    %7 = arith.mulf %5, %6 : f32
    nn.yield %7
  } : !nn.tensor<f16[2, 2]>
  nn.output %4 names=["y"]
}

// -----

// The sum of the shifts would be larger than either.
// CHECK-LABEL: inputs=["wider"
// CHECK: arith.addf
// CHECK: arith.addf
nn.graph inputs=["wider"] (%0: !nn.tensor<f32[2, 2]>) {
  %1 = nn.constant data=f32[1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 2]>
  %2 = nn.map %0, %1 (%3: f32, %4: f32) {
    %5 = arith.addf %3, %4 : f32
    nn.yield %5
  } : !nn.tensor<f32[2, 2]>
  %3 = nn.constant data=f32[2, 1] [1.0, 2.0] : !nn.tensor<f32[2, 1]>
  %4 = nn.map %2, %3 (%5: f32, %6: f32) {
    %7 = arith.addf %5, %6 : f32
    nn.yield %7
  } : !nn.tensor<f32[2, 2]>
  nn.output %4 names=["y"]
}

// -----

// A large shift and its inverse round to integers.
// CHECK-LABEL: inputs=["rounding"
// CHECK: arith.addf
// CHECK: arith.subf
nn.graph inputs=["rounding"] (%0: !nn.tensor<f32[2]>) {
  %1 = nn.map %0 (%2: f32) {
    %3 = arith.constant 0x4B400000 : f32
    %4 = arith.addf %2, %3 : f32
    nn.yield %4
  } : !nn.tensor<f32[2]>
  %2 = nn.map %1 (%3: f32) {
    %4 = arith.constant 0x4B400000 : f32
    %5 = arith.subf %3, %4 : f32
    nn.yield %5
  } : !nn.tensor<f32[2]>
  nn.output %2 names=["y"]
}

// -----

// Fusion is off.
// CHECK-LABEL: inputs=["disabled"
// CHECK: [1.0, 2.0]
// CHECK: nn.matmul
// CHECK: arith.mulf
builtin.module attributes {nn.disable = #nn.texts<["fusion"]>} {
  nn.graph inputs=["disabled"] (%0: !nn.tensor<f32[2, 1]>) {
    %1 = nn.constant data=f32[1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 2]>
    %2 = nn.matmul %0, %1 : !nn.tensor<f32[2, 2]>
    %3 = nn.map %2 (%4: f32) {
      %5 = arith.constant 2.0 : f32
      %6 = arith.mulf %4, %5 : f32
      nn.yield %6
    } : !nn.tensor<f32[2, 2]>
    nn.output %3 names=["y"]
  }
}
