// RUN: clathe-opt %s -p fold-constants --split-input-file | filecheck %s

// A chain folds to one constant, which keeps the names.
// CHECK-LABEL: inputs=["chain"
// CHECK-NEXT: nn.constant data=f32[2, 1] [2.0, 4.0] from ["flip", "twice"]
// CHECK-NEXT: nn.output
nn.graph inputs=["chain"] (%0: !nn.tensor<f32[2, 1]>) {
  %1 = nn.constant data=f32[1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 2]>
  %2 = nn.map %1 from ["twice"] (%3: f32) {
    %4 = arith.constant 2.0 : f32
    %5 = arith.mulf %3, %4 : f32
    nn.yield %5
  } : !nn.tensor<f32[1, 2]>
  %3 = nn.transpose %2 permutation=[1, 0] from ["flip"] : !nn.tensor<f32[2, 1]>
  nn.output %3 names=["y"]
}

// -----

// A broadcast stays a view.
// CHECK-LABEL: inputs=["broadcast"
// CHECK-NEXT: nn.constant data=f32[1, 2]
// CHECK-NEXT: nn.broadcast
nn.graph inputs=["broadcast"] (%0: !nn.tensor<f32[1]>) {
  %1 = nn.constant data=f32[1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 2]>
  %2 = nn.broadcast %1 : !nn.tensor<f32[3, 2]>
  nn.output %2 names=["y"]
}

// -----

// A small result beyond a broadcast folds.
// CHECK-LABEL: inputs=["beyond_broadcast"
// CHECK-NEXT: nn.constant data=f32[1, 1] [9.0]
// CHECK-NEXT: nn.output
nn.graph inputs=["beyond_broadcast"] (%0: !nn.tensor<f32[1]>) {
  %1 = nn.constant data=f32[1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 2]>
  %2 = nn.broadcast %1 : !nn.tensor<f32[3, 2]>
  %3 = nn.reduce %2 kind="sum" axes=[0, 1] : !nn.tensor<f32[1, 1]>
  nn.output %3 names=["y"]
}

// -----

// A result much larger than its operands is not stored.
// CHECK-LABEL: inputs=["large"
// CHECK-NEXT: nn.generate
nn.graph inputs=["large"] (%0: !nn.tensor<f32[1]>) {
  %1 = nn.generate kind="range" (%2: i32) {
    %3 = arith.extsi %2 : i32 to i64
    nn.yield %3
  } : !nn.tensor<i64[100000]>
  nn.output %1 names=["y"]
}

// -----

// A symbolic shape does not fold.
// CHECK-LABEL: inputs=["symbolic"
// CHECK-NEXT: nn.generate
nn.graph inputs=["symbolic"] (%0: !nn.tensor<f32[1]>) {
  %1 = nn.generate kind="range" (%2: i32) {
    %3 = arith.extsi %2 : i32 to i64
    nn.yield %3
  } : !nn.tensor<i64[n<1:4>]>
  nn.output %1 names=["y"]
}

// -----

// Nothing folds through a pin.
// CHECK-LABEL: inputs=["pin"
// CHECK: nn.pin
// CHECK-NEXT: nn.transpose
nn.graph inputs=["pin"] (%0: !nn.tensor<f32[1]>) {
  %1 = nn.constant data=f32[2, 2] [1.0, 2.0, 3.0, 4.0] : !nn.tensor<f32[2, 2]>
  %2 = nn.pin %1 : !nn.tensor<f32[2, 2], ba>
  %3 = nn.transpose %2 permutation=[1, 0] : !nn.tensor<f32[2, 2]>
  nn.output %3 names=["y"]
}

// -----

// State is not a constant.
// CHECK-LABEL: inputs=["state"
// CHECK: nn.state
// CHECK-NEXT: nn.transpose
nn.graph inputs=["state"] (%0: !nn.tensor<f32[1]>) {
  %1 = nn.state key="s" initial=f32[2, 2] [1.0, 2.0, 3.0, 4.0] : !nn.tensor<f32[2, 2]>
  %2 = nn.transpose %1 permutation=[1, 0] : !nn.tensor<f32[2, 2]>
  nn.output %2 names=["y"]
}
