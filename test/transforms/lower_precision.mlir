// RUN: clathe-opt %s -p 'lower-precision{precision=f16}' --split-input-file | filecheck %s

// Weights and inner results are narrow. The input, the bias and the output are not.
// CHECK-LABEL: inputs=["storage"
// CHECK-NEXT: data=f32[2, 2] {{.*}} : !nn.tensor<f16[2, 2]>
// CHECK-NEXT: data=f32[1, 2] {{.*}} : !nn.tensor<f32[1, 2]>
// CHECK: nn.matmul {{.*}} {nn.precision = #nn.text<"f16">} : !nn.tensor<f32[
// CHECK: nn.transpose {{.*}} : !nn.tensor<f16[
// CHECK: nn.softmax {{.*}} : !nn.tensor<f32[
nn.graph inputs=["storage"] (%0: !nn.tensor<f32[2, 2]>) {
  %1 = nn.constant data=f32[2, 2] [1.0, 2.0, 3.0, 4.0] : !nn.tensor<f32[2, 2]>
  %2 = nn.constant data=f32[1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 2]>
  %3 = nn.fused %0, %1, %2 (%4: !nn.tensor<f32[2, 2]>, %5: !nn.tensor<f32[2, 2]>, %6: !nn.tensor<f32[1, 2]>) {
    %7 = nn.matmul %4, %5 : !nn.tensor<f32[2, 2]>
    %8 = nn.map %7, %6 (%9: f32, %10: f32) {
      %11 = arith.addf %9, %10 : f32
      nn.yield %11
    } : !nn.tensor<f32[2, 2]>
    nn.yield %8
  } : !nn.tensor<f32[2, 2]>
  %4 = nn.transpose %3 permutation=[1, 0] : !nn.tensor<f32[2, 2]>
  %5 = nn.fused %4 (%6: !nn.tensor<f32[2, 2]>) {
    %7 = nn.softmax %6 axes=[1] : !nn.tensor<f32[2, 2]>
    nn.yield %7
  } : !nn.tensor<f32[2, 2]>
  nn.output %5 names=["y"]
}

// -----

// What an output is a view or a concat of keeps its type.
// CHECK-LABEL: inputs=["output_parts"
// CHECK-NOT: f16
// CHECK: nn.output
nn.graph inputs=["output_parts"] (%0: !nn.tensor<f32[2, 2]>) {
  %1 = nn.fused %0 (%2: !nn.tensor<f32[2, 2]>) {
    %3 = nn.softmax %2 axes=[1] : !nn.tensor<f32[2, 2]>
    nn.yield %3
  } : !nn.tensor<f32[2, 2]>
  %2 = nn.transpose %1 permutation=[1, 0] : !nn.tensor<f32[2, 2]>
  %3 = nn.concat %2, %0 axis=0 : !nn.tensor<f32[4, 2]>
  nn.output %3 names=["y"]
}

// -----

// All parts of a concat share its type.
// CHECK-LABEL: inputs=["concat"
// CHECK: nn.constant {{.*}} : !nn.tensor<f16[
// CHECK: nn.broadcast {{.*}} : !nn.tensor<f16[
// CHECK: nn.softmax {{.*}} : !nn.tensor<f16[
// CHECK: nn.reorder %0 : !nn.tensor<f16[
// CHECK: nn.concat {{.*}} : !nn.tensor<f16[
nn.graph inputs=["concat"] (%0: !nn.tensor<f32[2, 2]>) {
  %1 = nn.constant data=f32[1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 2]>
  %2 = nn.broadcast %1 : !nn.tensor<f32[2, 2]>
  %3 = nn.fused %0 (%4: !nn.tensor<f32[2, 2]>) {
    %5 = nn.softmax %4 axes=[1] : !nn.tensor<f32[2, 2]>
    nn.yield %5
  } : !nn.tensor<f32[2, 2]>
  %4 = nn.concat %3, %0, %2 axis=0 : !nn.tensor<f32[6, 2]>
  %5 = nn.fused %4 (%6: !nn.tensor<f32[6, 2]>) {
    %7 = nn.softmax %6 axes=[1] : !nn.tensor<f32[6, 2]>
    nn.yield %7
  } : !nn.tensor<f32[6, 2]>
  nn.output %5 names=["y"]
}

// -----

// A constant whose users disagree is there in both types.
// CHECK-LABEL: inputs=["two_uses"
// CHECK-NEXT: nn.constant {{.*}} : !nn.tensor<f32[
// CHECK-NEXT: nn.constant {{.*}} : !nn.tensor<f16[
nn.graph inputs=["two_uses"] (%0: !nn.tensor<f32[2, 2]>) {
  %1 = nn.constant data=f32[2, 2] [1.0, 2.0, 3.0, 4.0] : !nn.tensor<f32[2, 2]>
  %2 = nn.fused %0, %1, %1 (%3: !nn.tensor<f32[2, 2]>, %4: !nn.tensor<f32[2, 2]>, %5: !nn.tensor<f32[2, 2]>) {
    %6 = nn.matmul %3, %4 : !nn.tensor<f32[2, 2]>
    %7 = nn.map %6, %5 (%8: f32, %9: f32) {
      %10 = arith.addf %8, %9 : f32
      nn.yield %10
    } : !nn.tensor<f32[2, 2]>
    nn.yield %7
  } : !nn.tensor<f32[2, 2]>
  nn.output %2 names=["y"]
}

// -----

// Weights beyond the range are not rounded.
// CHECK-LABEL: inputs=["large_weights"
// CHECK-NOT: f16
// CHECK: nn.output
nn.graph inputs=["large_weights"] (%0: !nn.tensor<f32[2, 2]>) {
  %1 = nn.constant data=f32[2, 2] [100000.0, 200000.0, 300000.0, 400000.0] : !nn.tensor<f32[2, 2]>
  %2 = nn.fused %0, %1 (%3: !nn.tensor<f32[2, 2]>, %4: !nn.tensor<f32[2, 2]>) {
    %5 = nn.matmul %3, %4 : !nn.tensor<f32[2, 2]>
    nn.yield %5
  } : !nn.tensor<f32[2, 2]>
  %3 = nn.transpose %2 permutation=[1, 0] : !nn.tensor<f32[2, 2]>
  %4 = nn.fused %3, %0 (%5: !nn.tensor<f32[2, 2]>, %6: !nn.tensor<f32[2, 2]>) {
    %7 = nn.map %5, %6 (%8: f32, %9: f32) {
      %10 = arith.addf %8, %9 : f32
      nn.yield %10
    } : !nn.tensor<f32[2, 2]>
    nn.yield %7
  } : !nn.tensor<f32[2, 2]>
  nn.output %4 names=["y"]
}

// -----

// A constant beyond the range keeps its results wide, up to a softmax.
// CHECK-LABEL: inputs=["mask"
// CHECK: nn.transpose {{.*}} : !nn.tensor<f32[
// CHECK: nn.softmax {{.*}} : !nn.tensor<f16[
nn.graph inputs=["mask"] (%0: !nn.tensor<f32[2, 2]>) {
  %1 = nn.fused %0 (%2: !nn.tensor<f32[2, 2]>) {
    %3 = nn.map %2 (%4: f32) {
      %5 = arith.constant -3.400000e+38 : f32
      %6 = arith.mulf %4, %5 : f32
      nn.yield %6
    } : !nn.tensor<f32[2, 2]>
    nn.yield %3
  } : !nn.tensor<f32[2, 2]>
  %2 = nn.transpose %1 permutation=[1, 0] : !nn.tensor<f32[2, 2]>
  %3 = nn.fused %2 (%4: !nn.tensor<f32[2, 2]>) {
    %5 = nn.softmax %4 axes=[1] : !nn.tensor<f32[2, 2]>
    nn.yield %5
  } : !nn.tensor<f32[2, 2]>
  %4 = nn.fused %3 (%5: !nn.tensor<f32[2, 2]>) {
    %6 = nn.norm %5 epsilon=1.0e-05 centre=1 axes=[1] : !nn.tensor<f32[2, 2]>
    nn.yield %6
  } : !nn.tensor<f32[2, 2]>
  nn.output %4 names=["y"]
}

// -----

// A bound beyond the range makes nothing large.
// CHECK-LABEL: inputs=["idle_bound"
// CHECK: nn.transpose {{.*}} : !nn.tensor<f16[
nn.graph inputs=["idle_bound"] (%0: !nn.tensor<f32[2, 2]>) {
  %1 = nn.fused %0 (%2: !nn.tensor<f32[2, 2]>) {
    %3 = nn.map %2 (%4: f32) {
      %5 = arith.constant 3.400000e+38 : f32
      %6 = arith.minimumf %4, %5 : f32
      nn.yield %6
    } : !nn.tensor<f32[2, 2]>
    nn.yield %3
  } : !nn.tensor<f32[2, 2]>
  %2 = nn.transpose %1 permutation=[1, 0] : !nn.tensor<f32[2, 2]>
  %3 = nn.fused %2 (%4: !nn.tensor<f32[2, 2]>) {
    %5 = nn.softmax %4 axes=[1] : !nn.tensor<f32[2, 2]>
    nn.yield %5
  } : !nn.tensor<f32[2, 2]>
  nn.output %3 names=["y"]
}

// -----

// What is computed from no activation stays wide.
// CHECK-LABEL: inputs=["positions"
// CHECK-NOT: f16
// CHECK: nn.output
nn.graph inputs=["positions", "at"] (%0: !nn.tensor<f32[2, 2]>, %1: !nn.tensor<i32[2, 2]>) {
  %2 = nn.fused %1 (%3: !nn.tensor<i32[2, 2]>) {
    %4 = nn.map %3 (%5: i32) {
      %6 = arith.sitofp %5 : i32 to f32
      nn.yield %6
    } : !nn.tensor<f32[2, 2]>
    nn.yield %4
  } : !nn.tensor<f32[2, 2]>
  %3 = nn.transpose %2 permutation=[1, 0] : !nn.tensor<f32[2, 2]>
  %4 = nn.fused %0, %3 (%5: !nn.tensor<f32[2, 2]>, %6: !nn.tensor<f32[2, 2]>) {
    %7 = nn.map %5, %6 (%8: f32, %9: f32) {
      %10 = arith.addf %8, %9 : f32
      nn.yield %10
    } : !nn.tensor<f32[2, 2]>
    nn.yield %7
  } : !nn.tensor<f32[2, 2]>
  nn.output %4 names=["y"]
}

// -----

// A sum stays wide.
// CHECK-LABEL: inputs=["sum"
// CHECK-NOT: f16
// CHECK: nn.output
nn.graph inputs=["sum"] (%0: !nn.tensor<f32[2, 2]>) {
  %1 = nn.fused %0 (%2: !nn.tensor<f32[2, 2]>) {
    %3 = nn.reduce %2 kind="sum" axes=[1] : !nn.tensor<f32[2, 1]>
    nn.yield %3
  } : !nn.tensor<f32[2, 1]>
  %2 = nn.fused %0, %1 (%3: !nn.tensor<f32[2, 2]>, %4: !nn.tensor<f32[2, 1]>) {
    %5 = nn.map %3, %4 (%6: f32, %7: f32) {
      %8 = arith.divf %6, %7 : f32
      nn.yield %8
    } : !nn.tensor<f32[2, 2]>
    nn.yield %5
  } : !nn.tensor<f32[2, 2]>
  nn.output %2 names=["y"]
}

// -----

// A mean that only a product reads is narrow.
// CHECK-LABEL: inputs=["pooled"
// CHECK: nn.reduce {{.*}} : !nn.tensor<f16[
nn.graph inputs=["pooled"] (%0: !nn.tensor<f32[2, 2]>) {
  %1 = nn.fused %0 (%2: !nn.tensor<f32[2, 2]>) {
    %3 = nn.reduce %2 kind="mean" axes=[0] : !nn.tensor<f32[1, 2]>
    nn.yield %3
  } : !nn.tensor<f32[1, 2]>
  %2 = nn.fused %1, %0 (%3: !nn.tensor<f32[1, 2]>, %4: !nn.tensor<f32[2, 2]>) {
    %5 = nn.matmul %3, %4 : !nn.tensor<f32[1, 2]>
    nn.yield %5
  } : !nn.tensor<f32[1, 2]>
  nn.output %2 names=["y"]
}

// -----

// State keeps its type.
// CHECK-LABEL: inputs=["state"
// CHECK-NOT: f16
// CHECK: nn.output
nn.graph inputs=["state"] (%0: !nn.tensor<f32[2, 2]>) {
  %1 = nn.state key="s" initial=f32[2, 2] [1.0, 2.0, 3.0, 4.0] : !nn.tensor<f32[2, 2]>
  %2 = nn.fused %1, %0 (%3: !nn.tensor<f32[2, 2]>, %4: !nn.tensor<f32[2, 2]>) {
    %5 = nn.map %3, %4 (%6: f32, %7: f32) {
      %8 = arith.addf %6, %7 : f32
      nn.yield %8
    } : !nn.tensor<f32[2, 2]>
    %6 = nn.softmax %5 axes=[1] : !nn.tensor<f32[2, 2]>
    nn.yield %6
  } : !nn.tensor<f32[2, 2]>
  %3 = nn.transpose %2 permutation=[1, 0] : !nn.tensor<f32[2, 2]>
  nn.assign %3 key="s"
  %4 = nn.fused %2 (%5: !nn.tensor<f32[2, 2]>) {
    %6 = nn.norm %5 epsilon=1.0e-05 centre=1 axes=[1] : !nn.tensor<f32[2, 2]>
    nn.yield %6
  } : !nn.tensor<f32[2, 2]>
  nn.output %4 names=["y"]
}
