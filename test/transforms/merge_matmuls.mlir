// RUN: clathe-opt %s -p merge-matmuls --split-input-file | filecheck %s

// A missing bias is -0.0, which changes no sum.
// CHECK-LABEL: inputs=["siblings"
// CHECK-NEXT: data=f32[1, 4] [1.0, 2.0, 1.0, 2.0]
// CHECK-NEXT: nn.matmul {{.*}} from ["q", "k"]
// CHECK-NEXT: data=f32[1, 4] [1.0, 2.0, -0.0, -0.0]
// CHECK-NEXT: nn.map {{.*}} from ["bias"]
// CHECK: nn.slice {{.*}} starts=[0, 0]
// CHECK: nn.slice {{.*}} starts=[0, 2]
nn.graph inputs=["siblings"] (%0: !nn.tensor<f32[3, 1]>) {
  %1 = nn.constant data=f32[1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 2]>
  %2 = nn.matmul %0, %1 from ["q"] : !nn.tensor<f32[3, 2]>
  %3 = nn.constant data=f32[1, 2] [1.0, 2.0] from ["bias"] : !nn.tensor<f32[1, 2]>
  %4 = nn.map %2, %3 from ["bias"] (%5: f32, %6: f32) {
    %7 = arith.addf %5, %6 : f32
    nn.yield %7
  } : !nn.tensor<f32[3, 2]>
  %5 = nn.constant data=f32[1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 2]>
  %6 = nn.matmul %0, %5 from ["k"] : !nn.tensor<f32[3, 2]>
  %7 = nn.transpose %4 permutation=[1, 0] : !nn.tensor<f32[2, 3]>
  %8 = nn.reshape %6 : !nn.tensor<f32[3, 2]>
  %9 = nn.matmul %7, %8 : !nn.tensor<f32[2, 2]>
  nn.output %9 names=["y"]
}

// -----

// The inputs differ.
// CHECK-LABEL: inputs=["other_input"
// CHECK-NOT: nn.slice
// CHECK: nn.output
nn.graph inputs=["other_input", "other"] (%0: !nn.tensor<f32[3, 1]>, %1: !nn.tensor<f32[3, 1]>) {
  %2 = nn.constant data=f32[1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 2]>
  %3 = nn.matmul %0, %2 from ["q"] : !nn.tensor<f32[3, 2]>
  %4 = nn.constant data=f32[1, 2] [1.0, 2.0] from ["bias"] : !nn.tensor<f32[1, 2]>
  %5 = nn.map %3, %4 from ["bias"] (%6: f32, %7: f32) {
    %8 = arith.addf %6, %7 : f32
    nn.yield %8
  } : !nn.tensor<f32[3, 2]>
  %6 = nn.constant data=f32[1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 2]>
  %7 = nn.matmul %1, %6 from ["k"] : !nn.tensor<f32[3, 2]>
  %8 = nn.transpose %5 permutation=[1, 0] : !nn.tensor<f32[2, 3]>
  %9 = nn.reshape %7 : !nn.tensor<f32[3, 2]>
  %10 = nn.matmul %8, %9 : !nn.tensor<f32[2, 2]>
  nn.output %10 names=["y"]
}

// -----

// One product would lose its epilogue.
// CHECK-LABEL: inputs=["epilogue"
// CHECK-NOT: nn.slice
// CHECK: nn.output
nn.graph inputs=["epilogue"] (%0: !nn.tensor<f32[3, 1]>) {
  %1 = nn.constant data=f32[1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 2]>
  %2 = nn.matmul %0, %1 from ["q"] : !nn.tensor<f32[3, 2]>
  %3 = nn.constant data=f32[1, 2] [1.0, 2.0] from ["bias"] : !nn.tensor<f32[1, 2]>
  %4 = nn.map %2, %3 from ["bias"] (%5: f32, %6: f32) {
    %7 = arith.addf %5, %6 : f32
    nn.yield %7
  } : !nn.tensor<f32[3, 2]>
  %5 = nn.constant data=f32[1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 2]>
  %6 = nn.matmul %0, %5 from ["k"] : !nn.tensor<f32[3, 2]>
  %7 = nn.transpose %4 permutation=[1, 0] : !nn.tensor<f32[2, 3]>
  %8 = nn.map %6 (%9: f32) {
    %10 = math.absf %9 : f32
    nn.yield %10
  } : !nn.tensor<f32[3, 2]>
  %9 = nn.matmul %7, %8 : !nn.tensor<f32[2, 2]>
  nn.output %9 names=["y"]
}

// -----

// The products are written straight into outputs.
// CHECK-LABEL: inputs=["outputs"
// CHECK-NOT: nn.slice
// CHECK: nn.output
nn.graph inputs=["outputs"] (%0: !nn.tensor<f32[3, 1]>) {
  %1 = nn.constant data=f32[1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 2]>
  %2 = nn.matmul %0, %1 from ["q"] : !nn.tensor<f32[3, 2]>
  %3 = nn.constant data=f32[1, 2] [1.0, 2.0] from ["bias"] : !nn.tensor<f32[1, 2]>
  %4 = nn.map %2, %3 from ["bias"] (%5: f32, %6: f32) {
    %7 = arith.addf %5, %6 : f32
    nn.yield %7
  } : !nn.tensor<f32[3, 2]>
  %5 = nn.constant data=f32[1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 2]>
  %6 = nn.matmul %0, %5 from ["k"] : !nn.tensor<f32[3, 2]>
  %7 = nn.transpose %4 permutation=[1, 0] : !nn.tensor<f32[2, 3]>
  %8 = nn.transpose %6 permutation=[1, 0] : !nn.tensor<f32[2, 3]>
  nn.output %7, %8 names=["y0", "y1"]
}

// -----

// Fusion is off.
// CHECK-LABEL: inputs=["disabled"
// CHECK-NOT: nn.slice
// CHECK: nn.output
builtin.module attributes {nn.disable = #nn.texts<["fusion"]>} {
  nn.graph inputs=["disabled"] (%0: !nn.tensor<f32[3, 1]>) {
    %1 = nn.constant data=f32[1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 2]>
    %2 = nn.matmul %0, %1 from ["q"] : !nn.tensor<f32[3, 2]>
    %3 = nn.constant data=f32[1, 2] [1.0, 2.0] from ["bias"] : !nn.tensor<f32[1, 2]>
    %4 = nn.map %2, %3 from ["bias"] (%5: f32, %6: f32) {
      %7 = arith.addf %5, %6 : f32
      nn.yield %7
    } : !nn.tensor<f32[3, 2]>
    %5 = nn.constant data=f32[1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 2]>
    %6 = nn.matmul %0, %5 from ["k"] : !nn.tensor<f32[3, 2]>
    %7 = nn.transpose %4 permutation=[1, 0] : !nn.tensor<f32[2, 3]>
    %8 = nn.reshape %6 : !nn.tensor<f32[3, 2]>
    %9 = nn.matmul %7, %8 : !nn.tensor<f32[2, 2]>
    nn.output %9 names=["y"]
  }
}
