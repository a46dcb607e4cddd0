// RUN: clathe-opt %s -p hoist-slices --split-input-file | filecheck %s

// A product, the residual and the norm after it compute one row. The map before stays whole.
// CHECK-LABEL: inputs=["token"
// CHECK: nn.map {{.*}}
// CHECK: } : !nn.tensor<f32[8, 4]>
// CHECK-NEXT: nn.slice {{.*}} starts=[7, 0]
// CHECK-NEXT: nn.matmul {{.*}} : !nn.tensor<f32[1, 4]>
// CHECK: nn.softmax {{.*}} from ["last"] : !nn.tensor<f32[1, 4]>
// CHECK-NEXT: nn.output
nn.graph inputs=["token", "w"] (%0: !nn.tensor<f32[8, 4]>, %1: !nn.tensor<f32[4, 4]>) {
  %2 = nn.map %0 (%a: f32) {
    %b = arith.negf %a : f32
    nn.yield %b
  } : !nn.tensor<f32[8, 4]>
  %3 = nn.matmul %2, %1 : !nn.tensor<f32[8, 4]>
  %4 = nn.map %3, %2 (%c: f32, %d: f32) {
    %e = arith.addf %c, %d : f32
    nn.yield %e
  } : !nn.tensor<f32[8, 4]>
  %5 = nn.softmax %4 axes=[1] : !nn.tensor<f32[8, 4]>
  %6 = nn.slice %5 starts=[7, 0] steps=[1, 1] from ["last"] : !nn.tensor<f32[1, 4]>
  nn.output %6 names=["y"]
}

// -----

// CHECK-LABEL: inputs=["reduced_axis"]
// CHECK-NEXT: nn.softmax {{.*}} : !nn.tensor<f32[8, 4]>
nn.graph inputs=["reduced_axis"] (%0: !nn.tensor<f32[8, 4]>) {
  %1 = nn.softmax %0 axes=[0] : !nn.tensor<f32[8, 4]>
  %2 = nn.slice %1 starts=[0, 0] steps=[1, 1] : !nn.tensor<f32[1, 4]>
  nn.output %2 names=["y"]
}

// -----

// CHECK-LABEL: inputs=["other_user"]
// CHECK-NEXT: nn.softmax {{.*}} : !nn.tensor<f32[8, 4]>
nn.graph inputs=["other_user"] (%0: !nn.tensor<f32[8, 4]>) {
  %1 = nn.softmax %0 axes=[1] : !nn.tensor<f32[8, 4]>
  %2 = nn.slice %1 starts=[0, 0] steps=[1, 1] : !nn.tensor<f32[1, 4]>
  %3 = nn.slice %1 starts=[1, 0] steps=[1, 1] : !nn.tensor<f32[1, 4]>
  nn.output %2, %3 names=["y", "z"]
}
