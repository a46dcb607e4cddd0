// RUN: clathe-opt %s -p fuse-elementwise --split-input-file | filecheck %s

// A map joins its producer, and the group has both names.
// CHECK-LABEL: inputs=["epilogue"
// CHECK-NEXT: nn.fused %0, %1 from ["abs", "conv"]
// CHECK-NEXT: nn.conv
// CHECK-NEXT: nn.map
// CHECK-NOT: nn.fused
// CHECK: nn.output
nn.graph inputs=["epilogue", "w"] (%0: !nn.tensor<f32[1, 2, 4, 4]>, %1: !nn.tensor<f32[2, 2, 1, 1]>) {
  %2 = nn.conv %0, %1 strides=[1, 1] before=[0, 0] after=[0, 0] from ["conv"] : !nn.tensor<f32[1, 2, 4, 4]>
  %3 = nn.map %2 from ["abs"] (%4: f32) {
    %5 = math.absf %4 : f32
    nn.yield %5
  } : !nn.tensor<f32[1, 2, 4, 4]>
  nn.output %3 names=["y"]
}

// -----

// A sum joins the later of its producers.
// CHECK-LABEL: inputs=["residual"
// CHECK-NEXT: nn.fused
// CHECK-NEXT: nn.softmax
// CHECK-NEXT: nn.yield
// CHECK: nn.fused
// CHECK-NEXT: nn.matmul
// CHECK-NEXT: nn.map
// CHECK-NOT: nn.fused
// CHECK: nn.output
nn.graph inputs=["residual"] (%0: !nn.tensor<f32[2, 2]>) {
  %1 = nn.softmax %0 axes=[1] : !nn.tensor<f32[2, 2]>
  %2 = nn.matmul %0, %0 : !nn.tensor<f32[2, 2]>
  %3 = nn.map %1, %2 (%4: f32, %5: f32) {
    %6 = arith.addf %4, %5 : f32
    nn.yield %6
  } : !nn.tensor<f32[2, 2]>
  nn.output %3 names=["y"]
}

// -----

// A value that is also used outside is another result.
// CHECK-LABEL: inputs=["extra_result"
// CHECK-NEXT: %{{.*}}, %{{.*}} = nn.fused
// CHECK-NOT: nn.fused
// CHECK: nn.output
nn.graph inputs=["extra_result"] (%0: !nn.tensor<f32[2, 2]>) {
  %1 = nn.softmax %0 axes=[1] : !nn.tensor<f32[2, 2]>
  %2 = nn.map %1 (%3: f32) {
    %4 = math.absf %3 : f32
    nn.yield %4
  } : !nn.tensor<f32[2, 2]>
  nn.output %1, %2 names=["y0", "y1"]
}

// -----

// A map that also reads the group through a view cannot join it.
// CHECK-LABEL: inputs=["through_view"
// CHECK: nn.softmax
// CHECK: nn.transpose
// CHECK-NEXT: nn.fused
// CHECK-NEXT: nn.map
nn.graph inputs=["through_view"] (%0: !nn.tensor<f32[2, 2]>) {
  %1 = nn.softmax %0 axes=[1] : !nn.tensor<f32[2, 2]>
  %2 = nn.transpose %1 permutation=[1, 0] : !nn.tensor<f32[2, 2]>
  %3 = nn.map %1, %2 (%4: f32, %5: f32) {
    %6 = arith.addf %4, %5 : f32
    nn.yield %6
  } : !nn.tensor<f32[2, 2]>
  nn.output %3 names=["y"]
}

// -----

// A map of a larger shape cannot join.
// CHECK-LABEL: inputs=["other_shape"
// CHECK: nn.reduce
// CHECK: nn.fused
// CHECK-NEXT: nn.map
nn.graph inputs=["other_shape"] (%0: !nn.tensor<f32[2, 2]>) {
  %1 = nn.reduce %0 kind="max" axes=[1] : !nn.tensor<f32[2, 1]>
  %2 = nn.map %0, %1 (%3: f32, %4: f32) {
    %5 = arith.subf %3, %4 : f32
    nn.yield %5
  } : !nn.tensor<f32[2, 2]>
  nn.output %2 names=["y"]
}

// -----

// Branches of maps that meet are one group.
// CHECK-LABEL: inputs=["branches"
// CHECK-NEXT: nn.fused %0 (
// CHECK-NOT: nn.fused
// CHECK: nn.output
nn.graph inputs=["branches"] (%0: !nn.tensor<f32[2]>) {
  %1 = nn.map %0 (%2: f32) {
    %3 = math.absf %2 : f32
    nn.yield %3
  } : !nn.tensor<f32[2]>
  %2 = nn.map %0 (%3: f32) {
    %4 = arith.negf %3 : f32
    nn.yield %4
  } : !nn.tensor<f32[2]>
  %3 = nn.map %1, %2 (%4: f32, %5: f32) {
    %6 = arith.mulf %4, %5 : f32
    nn.yield %6
  } : !nn.tensor<f32[2]>
  nn.output %3 names=["y"]
}

// -----

// A value that is read before and after the anchor gets two arguments.
// CHECK-LABEL: inputs=["prologue"
// CHECK-NEXT: nn.fused %0, %1, %0 (
// CHECK-NEXT: nn.map
// CHECK: nn.conv
// CHECK-NEXT: nn.map
// CHECK-NOT: nn.fused
// CHECK: nn.output
nn.graph inputs=["prologue", "w"] (%0: !nn.tensor<f32[1, 2, 4, 4]>, %1: !nn.tensor<f32[2, 2, 1, 1]>) {
  %2 = nn.map %0 (%3: f32) {
    %4 = math.absf %3 : f32
    nn.yield %4
  } : !nn.tensor<f32[1, 2, 4, 4]>
  %3 = nn.conv %2, %1 strides=[1, 1] before=[0, 0] after=[0, 0] : !nn.tensor<f32[1, 2, 4, 4]>
  %4 = nn.map %3, %0 (%5: f32, %6: f32) {
    %7 = arith.addf %5, %6 : f32
    nn.yield %7
  } : !nn.tensor<f32[1, 2, 4, 4]>
  nn.output %4 names=["y"]
}

// -----

// A map is a prologue rather than a second result.
// CHECK-LABEL: inputs=["stored_anyway"
// CHECK: nn.softmax
// CHECK-NEXT: nn.yield
// CHECK: nn.fused
// CHECK-NEXT: nn.map
// CHECK: nn.conv
// CHECK-NOT: nn.fused
// CHECK: nn.output
nn.graph inputs=["stored_anyway", "w"] (%0: !nn.tensor<f32[1, 2, 4, 4]>, %1: !nn.tensor<f32[2, 2, 1, 1]>) {
  %2 = nn.softmax %0 axes=[3] : !nn.tensor<f32[1, 2, 4, 4]>
  %3 = nn.map %2 (%4: f32) {
    %5 = math.absf %4 : f32
    nn.yield %5
  } : !nn.tensor<f32[1, 2, 4, 4]>
  %4 = nn.conv %3, %1 strides=[1, 1] before=[0, 0] after=[0, 0] : !nn.tensor<f32[1, 2, 4, 4]>
  nn.output %2, %4 names=["y0", "y1"]
}

// -----

// A map that spares its producer a store stays an epilogue.
// CHECK-LABEL: inputs=["epilogue_first"
// CHECK: nn.softmax
// CHECK-NEXT: nn.map
// CHECK: nn.fused
// CHECK-NEXT: nn.conv
nn.graph inputs=["epilogue_first", "w"] (%0: !nn.tensor<f32[1, 2, 4, 4]>, %1: !nn.tensor<f32[2, 2, 1, 1]>) {
  %2 = nn.softmax %0 axes=[3] : !nn.tensor<f32[1, 2, 4, 4]>
  %3 = nn.map %2 (%4: f32) {
    %5 = math.absf %4 : f32
    nn.yield %5
  } : !nn.tensor<f32[1, 2, 4, 4]>
  %4 = nn.conv %3, %1 strides=[1, 1] before=[0, 0] after=[0, 0] : !nn.tensor<f32[1, 2, 4, 4]>
  nn.output %4 names=["y"]
}

// -----

// A 3x3 convolution takes no prologue.
// CHECK-LABEL: inputs=["wide_window"
// CHECK: nn.map
// CHECK: nn.fused
// CHECK-NEXT: nn.conv
nn.graph inputs=["wide_window", "w"] (%0: !nn.tensor<f32[1, 2, 4, 4]>, %1: !nn.tensor<f32[2, 2, 3, 3]>) {
  %2 = nn.map %0 (%3: f32) {
    %4 = math.absf %3 : f32
    nn.yield %4
  } : !nn.tensor<f32[1, 2, 4, 4]>
  %3 = nn.conv %2, %1 strides=[1, 1] before=[1, 1] after=[1, 1] : !nn.tensor<f32[1, 2, 4, 4]>
  nn.output %3 names=["y"]
}

// -----

// Nor does it take one that its epilogue reads too.
// CHECK-LABEL: inputs=["both_sides"
// CHECK: nn.map
// CHECK: nn.fused
// CHECK-NEXT: nn.conv
// CHECK-NEXT: nn.map
nn.graph inputs=["both_sides", "w"] (%0: !nn.tensor<f32[1, 2, 4, 4]>, %1: !nn.tensor<f32[2, 2, 3, 3]>) {
  %2 = nn.map %0 (%3: f32) {
    %4 = math.absf %3 : f32
    nn.yield %4
  } : !nn.tensor<f32[1, 2, 4, 4]>
  %3 = nn.conv %2, %1 strides=[1, 1] before=[1, 1] after=[1, 1] : !nn.tensor<f32[1, 2, 4, 4]>
  %4 = nn.map %3, %2 (%5: f32, %6: f32) {
    %7 = arith.addf %5, %6 : f32
    nn.yield %7
  } : !nn.tensor<f32[1, 2, 4, 4]>
  nn.output %4 names=["y"]
}

// -----

// A product takes no costly prologue.
// CHECK-LABEL: inputs=["costly"
// CHECK: nn.map
// CHECK: nn.fused
// CHECK-NEXT: nn.matmul
nn.graph inputs=["costly"] (%0: !nn.tensor<f32[2, 2]>) {
  %1 = nn.map %0 (%2: f32) {
    %3 = math.erf %2 : f32
    nn.yield %3
  } : !nn.tensor<f32[2, 2]>
  %2 = nn.matmul %1, %0 : !nn.tensor<f32[2, 2]>
  nn.output %2 names=["y"]
}

// -----

// A pool whose windows lie apart takes a prologue.
// CHECK-LABEL: inputs=["pool"
// CHECK-NEXT: nn.fused
// CHECK-NEXT: nn.map
// CHECK-NOT: nn.fused
// CHECK: nn.pool
nn.graph inputs=["pool"] (%0: !nn.tensor<f32[1, 2, 4, 4]>) {
  %1 = nn.map %0 (%2: f32) {
    %3 = math.absf %2 : f32
    nn.yield %3
  } : !nn.tensor<f32[1, 2, 4, 4]>
  %2 = nn.pool %1 kind="max" window=[2, 2] strides=[2, 2] before=[0, 0] after=[0, 0] : !nn.tensor<f32[1, 2, 2, 2]>
  nn.output %2 names=["y"]
}

// -----

// One whose windows overlap does not.
// CHECK-LABEL: inputs=["overlapping"
// CHECK: nn.map
// CHECK: nn.fused
// CHECK-NEXT: nn.pool
nn.graph inputs=["overlapping"] (%0: !nn.tensor<f32[1, 2, 4, 4]>) {
  %1 = nn.map %0 (%2: f32) {
    %3 = math.absf %2 : f32
    nn.yield %3
  } : !nn.tensor<f32[1, 2, 4, 4]>
  %2 = nn.pool %1 kind="max" window=[2, 2] strides=[1, 1] before=[0, 0] after=[0, 0] : !nn.tensor<f32[1, 2, 3, 3]>
  nn.output %2 names=["y"]
}

// -----

// A scatter stays alone.
// CHECK-LABEL: inputs=["scatter"
// CHECK: nn.scatter
// CHECK-NEXT: nn.yield
// CHECK: nn.fused
// CHECK-NEXT: nn.map
nn.graph inputs=["scatter", "at"] (%0: !nn.tensor<f32[2]>, %1: !nn.tensor<i64[2]>) {
  %2 = nn.scatter %0, %1, %0 axis=0 : !nn.tensor<f32[2]>
  %3 = nn.map %2 (%4: f32) {
    %5 = math.absf %4 : f32
    nn.yield %5
  } : !nn.tensor<f32[2]>
  nn.output %3 names=["y"]
}

// -----

// Nothing fuses across a pin.
// CHECK-LABEL: inputs=["pin"
// CHECK: nn.softmax
// CHECK: nn.pin
// CHECK-NEXT: nn.fused
// CHECK-NEXT: nn.map
nn.graph inputs=["pin"] (%0: !nn.tensor<f32[2, 2]>) {
  %1 = nn.softmax %0 axes=[1] : !nn.tensor<f32[2, 2]>
  %2 = nn.pin %1 : !nn.tensor<f32[2, 2], ba>
  %3 = nn.map %2 (%4: f32) {
    %5 = math.absf %4 : f32
    nn.yield %5
  } : !nn.tensor<f32[2, 2]>
  nn.output %3 names=["y"]
}

// -----

// With fusion off, each op is its own group.
// CHECK-LABEL: inputs=["disabled"
// CHECK-NEXT: nn.fused
// CHECK-NEXT: nn.softmax
// CHECK: nn.fused
// CHECK-NEXT: nn.map
builtin.module attributes {nn.disable = #nn.texts<["fusion"]>} {
  nn.graph inputs=["disabled"] (%0: !nn.tensor<f32[2, 2]>) {
    %1 = nn.softmax %0 axes=[1] : !nn.tensor<f32[2, 2]>
    %2 = nn.map %1 (%3: f32) {
      %4 = math.absf %3 : f32
      nn.yield %4
    } : !nn.tensor<f32[2, 2]>
    nn.output %2 names=["y"]
  }
}
