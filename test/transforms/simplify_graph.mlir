// RUN: clathe-opt %s -p simplify-graph --split-input-file | filecheck %s

// Dead code goes, and the graph keeps its names.
// CHECK-LABEL: inputs=["dead"
// CHECK-NEXT: nn.output %0
nn.graph inputs=["dead"] (%0: !nn.tensor<f32[2, 3]>) {
  %1 = nn.transpose %0 permutation=[1, 0] from ["unused"] : !nn.tensor<f32[3, 2]>
  %2 = nn.softmax %1 axes=[1] from ["unused"] : !nn.tensor<f32[3, 2]>
  nn.output %0 names=["y"]
}

// -----

// Identities go, and their names pass to the producer.
// CHECK-LABEL: inputs=["identities"
// CHECK-NEXT: nn.softmax %0 axes=[1] from ["soft", "same"]
// CHECK-NEXT: nn.output
nn.graph inputs=["identities"] (%0: !nn.tensor<f32[2, 3]>) {
  %1 = nn.softmax %0 axes=[1] from ["soft"] : !nn.tensor<f32[2, 3]>
  %2 = nn.transpose %1 permutation=[0, 1] from ["same"] : !nn.tensor<f32[2, 3]>
  %3 = nn.reshape %2 from ["same"] : !nn.tensor<f32[2, 3]>
  %4 = nn.slice %3 starts=[0, 0] steps=[1, 1] from ["same"] : !nn.tensor<f32[2, 3]>
  %5 = nn.broadcast %4 from ["same"] : !nn.tensor<f32[2, 3]>
  %6 = nn.concat %5 axis=0 from ["same"] : !nn.tensor<f32[2, 3]>
  %7 = nn.reorder %6 from ["same"] : !nn.tensor<f32[2, 3]>
  nn.output %7 names=["y"]
}

// -----

// Views that keep the shape but move elements stay.
// CHECK-LABEL: inputs=["same_shape"
// CHECK-NEXT: nn.transpose
// CHECK-NEXT: nn.slice
nn.graph inputs=["same_shape"] (%0: !nn.tensor<f32[2, 2]>) {
  %1 = nn.transpose %0 permutation=[1, 0] : !nn.tensor<f32[2, 2]>
  %2 = nn.slice %1 starts=[1, 0] steps=[-1, 1] : !nn.tensor<f32[2, 2]>
  nn.output %2 names=["y"]
}

// -----

// A pin stays, and so does a copy out of its layout.
// CHECK-LABEL: inputs=["pinned"
// CHECK-NEXT: nn.pin
// CHECK-NEXT: nn.reorder
nn.graph inputs=["pinned"] (%0: !nn.tensor<f32[2, 3]>) {
  %1 = nn.pin %0 : !nn.tensor<f32[2, 3], ba>
  %2 = nn.reorder %1 : !nn.tensor<f32[2, 3]>
  nn.output %2 names=["y"]
}

// -----

// An empty part leaves a concat.
// CHECK-LABEL: inputs=["empty_part"
// CHECK-NEXT: nn.concat %0, %0 axis=0
nn.graph inputs=["empty_part", "empty"] (%0: !nn.tensor<f32[2, 3]>, %1: !nn.tensor<f32[0, 3]>) {
  %2 = nn.concat %0, %1, %0 axis=0 : !nn.tensor<f32[4, 3]>
  nn.output %2 names=["y"]
}

// -----

// Transposes compose.
// CHECK-LABEL: inputs=["transposes"
// CHECK-NEXT: nn.transpose %0 permutation=[1, 2, 0]
// CHECK-NEXT: nn.output
nn.graph inputs=["transposes"] (%0: !nn.tensor<f32[2, 3, 4]>) {
  %1 = nn.transpose %0 permutation=[1, 0, 2] : !nn.tensor<f32[3, 2, 4]>
  %2 = nn.transpose %1 permutation=[0, 2, 1] : !nn.tensor<f32[3, 4, 2]>
  nn.output %2 names=["y"]
}

// -----

// Reshapes that undo each other go.
// CHECK-LABEL: inputs=["reshapes"
// CHECK-NEXT: nn.output %0
nn.graph inputs=["reshapes"] (%0: !nn.tensor<f32[2, 3]>) {
  %1 = nn.reshape %0 : !nn.tensor<f32[6]>
  %2 = nn.reshape %1 : !nn.tensor<f32[2, 3]>
  nn.output %2 names=["y"]
}

// -----

// Slices compose.
// CHECK-LABEL: inputs=["slices"
// CHECK-NEXT: nn.slice %0 starts=[15] steps=[-6]
// CHECK-NEXT: nn.output
nn.graph inputs=["slices"] (%0: !nn.tensor<f32[20]>) {
  %1 = nn.slice %0 starts=[1] steps=[2] : !nn.tensor<f32[9]>
  %2 = nn.slice %1 starts=[7] steps=[-3] : !nn.tensor<f32[3]>
  nn.output %2 names=["y"]
}

// -----

// A map stretches its operand itself.
// CHECK-LABEL: inputs=["stretched"
// CHECK-NEXT: nn.map %0, %1
nn.graph inputs=["stretched", "row"] (%0: !nn.tensor<f32[2, 3]>, %1: !nn.tensor<f32[1, 3]>) {
  %2 = nn.broadcast %1 : !nn.tensor<f32[2, 3]>
  %3 = nn.map %0, %2 (%4: f32, %5: f32) {
    %6 = arith.addf %4, %5 : f32
    nn.yield %6
  } : !nn.tensor<f32[2, 3]>
  nn.output %3 names=["y"]
}

// -----

// A map shrinks if the maps after it stretch its result.
// CHECK-LABEL: inputs=["stretched_later"
// CHECK-NEXT: nn.map %1
// CHECK: } : !nn.tensor<f32[1, 3]>
// CHECK-NEXT: nn.map %0, 
nn.graph inputs=["stretched_later", "row"] (%0: !nn.tensor<f32[2, 3]>, %1: !nn.tensor<f32[1, 3]>) {
  %2 = nn.broadcast %1 : !nn.tensor<f32[2, 3]>
  %3 = nn.map %2 (%4: f32) {
    %5 = math.absf %4 : f32
    nn.yield %5
  } : !nn.tensor<f32[2, 3]>
  %4 = nn.map %0, %3 (%5: f32, %6: f32) {
    %7 = arith.addf %5, %6 : f32
    nn.yield %7
  } : !nn.tensor<f32[2, 3]>
  nn.output %4 names=["y"]
}

// -----

// A broadcast that decides the shape of an output stays.
// CHECK-LABEL: inputs=["needed_broadcast"
// CHECK-NEXT: nn.broadcast
// CHECK-NEXT: nn.map
nn.graph inputs=["needed_broadcast"] (%0: !nn.tensor<f32[1, 3]>) {
  %1 = nn.broadcast %0 : !nn.tensor<f32[2, 3]>
  %2 = nn.map %1 (%3: f32) {
    %4 = math.absf %3 : f32
    nn.yield %4
  } : !nn.tensor<f32[2, 3]>
  nn.output %2 names=["y"]
}

// -----

// Multiplying by one changes nothing.
// CHECK-LABEL: inputs=["times_one"
// CHECK-NEXT: nn.output %0
nn.graph inputs=["times_one"] (%0: !nn.tensor<f32[3]>) {
  %1 = nn.map %0 (%2: f32) {
    %3 = arith.constant 1.0 : f32
    %4 = arith.mulf %2, %3 : f32
    nn.yield %4
  } : !nn.tensor<f32[3]>
  nn.output %1 names=["y"]
}

// -----

// Adding zero changes -0.0.
// CHECK-LABEL: inputs=["plus_zero"
// CHECK: arith.addf
nn.graph inputs=["plus_zero"] (%0: !nn.tensor<f32[3]>) {
  %1 = nn.map %0 (%2: f32) {
    %3 = arith.constant 0.0 : f32
    %4 = arith.addf %2, %3 : f32
    nn.yield %4
  } : !nn.tensor<f32[3]>
  nn.output %1 names=["y"]
}

// -----

// Equal ops on equal constants are computed once.
// CHECK-LABEL: inputs=["common"
// CHECK-NEXT: nn.constant
// CHECK-NEXT: %[[Y:.*]] = nn.matmul {{.*}} from ["a", "b"]
// CHECK-NEXT: nn.output %[[Y]], %[[Y]]
nn.graph inputs=["common"] (%0: !nn.tensor<f32[1, 2]>) {
  %1 = nn.constant data=f32[2, 1] [1.0, 2.0] : !nn.tensor<f32[2, 1]>
  %2 = nn.matmul %0, %1 from ["a"] : !nn.tensor<f32[1, 1]>
  %3 = nn.constant data=f32[2, 1] [1.0, 2.0] : !nn.tensor<f32[2, 1]>
  %4 = nn.matmul %0, %3 from ["b"] : !nn.tensor<f32[1, 1]>
  nn.output %2, %4 names=["y0", "y1"]
}

// -----

// 0.0 and -0.0 are different numbers.
// CHECK-LABEL: inputs=["signed_zeros"
// CHECK: arith.mulf
// CHECK: arith.mulf
nn.graph inputs=["signed_zeros"] (%0: !nn.tensor<f32[2]>) {
  %1 = nn.map %0 (%2: f32) {
    %3 = arith.constant 0.0 : f32
    %4 = arith.mulf %2, %3 : f32
    nn.yield %4
  } : !nn.tensor<f32[2]>
  %2 = nn.map %0 (%3: f32) {
    %4 = arith.constant -0.0 : f32
    %5 = arith.mulf %3, %4 : f32
    nn.yield %5
  } : !nn.tensor<f32[2]>
  nn.output %1, %2 names=["y0", "y1"]
}
