// RUN: clathe-opt %s -p recognise-norms --split-input-file | filecheck %s

// A layer norm.
// CHECK-LABEL: inputs=["layer"
// CHECK-NEXT: nn.norm %0 {{.*}}epsilon=0.5 centre=1
// CHECK-NEXT: nn.output
nn.graph inputs=["layer"] (%0: !nn.tensor<f32[2, 4]>) {
  %1 = nn.reduce %0 kind="mean" axes=[1] : !nn.tensor<f32[2, 1]>
  %2 = nn.map %0, %1 (%3: f32, %4: f32) {
    %5 = arith.subf %3, %4 : f32
    nn.yield %5
  } : !nn.tensor<f32[2, 4]>
  %3 = nn.map %2 (%4: f32) {
    %5 = arith.constant 2.0 : f32
    %6 = math.powf %4, %5 : f32
    nn.yield %6
  } : !nn.tensor<f32[2, 4]>
  %4 = nn.reduce %3 kind="mean" axes=[1] : !nn.tensor<f32[2, 1]>
  %5 = nn.map %4 (%6: f32) {
    %7 = arith.constant 0.5 : f32
    %8 = arith.addf %6, %7 : f32
    nn.yield %8
  } : !nn.tensor<f32[2, 1]>
  %6 = nn.map %5 (%7: f32) {
    %8 = math.sqrt %7 : f32
    nn.yield %8
  } : !nn.tensor<f32[2, 1]>
  %7 = nn.map %2, %6 (%8: f32, %9: f32) {
    %10 = arith.divf %8, %9 : f32
    nn.yield %10
  } : !nn.tensor<f32[2, 4]>
  nn.output %7 names=["y"]
}

// -----

// An RMS norm, written with a reciprocal.
// CHECK-LABEL: inputs=["rms"
// CHECK-NEXT: nn.norm %0 {{.*}}centre=0
// CHECK-NEXT: nn.output
nn.graph inputs=["rms"] (%0: !nn.tensor<f32[2, 4]>) {
  %1 = nn.map %0, %0 (%2: f32, %3: f32) {
    %4 = arith.mulf %2, %3 : f32
    nn.yield %4
  } : !nn.tensor<f32[2, 4]>
  %2 = nn.reduce %1 kind="mean" axes=[1] : !nn.tensor<f32[2, 1]>
  %3 = nn.map %2 (%4: f32) {
    %5 = arith.constant 0.5 : f32
    %6 = arith.addf %4, %5 : f32
    nn.yield %6
  } : !nn.tensor<f32[2, 1]>
  %4 = nn.map %3 (%5: f32) {
    %6 = math.sqrt %5 : f32
    nn.yield %6
  } : !nn.tensor<f32[2, 1]>
  %5 = nn.map %4 (%6: f32) {
    %7 = arith.constant 1.0 : f32
    %8 = arith.divf %7, %6 : f32
    nn.yield %8
  } : !nn.tensor<f32[2, 1]>
  %6 = nn.map %5, %0 (%7: f32, %8: f32) {
    %9 = arith.mulf %7, %8 : f32
    nn.yield %9
  } : !nn.tensor<f32[2, 4]>
  nn.output %6 names=["y"]
}

// -----

// A mean over another axis stays outside the norm.
// CHECK-LABEL: inputs=["other_axis"
// CHECK: arith.subf
// CHECK: nn.norm {{.*}}centre=0
nn.graph inputs=["other_axis"] (%0: !nn.tensor<f32[2, 4]>) {
  %1 = nn.reduce %0 kind="mean" axes=[0] : !nn.tensor<f32[1, 4]>
  %2 = nn.map %0, %1 (%3: f32, %4: f32) {
    %5 = arith.subf %3, %4 : f32
    nn.yield %5
  } : !nn.tensor<f32[2, 4]>
  %3 = nn.map %2, %2 (%4: f32, %5: f32) {
    %6 = arith.mulf %4, %5 : f32
    nn.yield %6
  } : !nn.tensor<f32[2, 4]>
  %4 = nn.reduce %3 kind="mean" axes=[1] : !nn.tensor<f32[2, 1]>
  %5 = nn.map %4 (%6: f32) {
    %7 = arith.constant 0.5 : f32
    %8 = arith.addf %6, %7 : f32
    nn.yield %8
  } : !nn.tensor<f32[2, 1]>
  %6 = nn.map %5 (%7: f32) {
    %8 = math.sqrt %7 : f32
    nn.yield %8
  } : !nn.tensor<f32[2, 1]>
  %7 = nn.map %2, %6 (%8: f32, %9: f32) {
    %10 = arith.divf %8, %9 : f32
    nn.yield %10
  } : !nn.tensor<f32[2, 4]>
  nn.output %7 names=["y"]
}

// -----

// The variance has another user.
// CHECK-LABEL: inputs=["shared_variance"
// CHECK-NOT: nn.norm
// CHECK: nn.output
nn.graph inputs=["shared_variance"] (%0: !nn.tensor<f32[2, 4]>) {
  %1 = nn.map %0, %0 (%2: f32, %3: f32) {
    %4 = arith.mulf %2, %3 : f32
    nn.yield %4
  } : !nn.tensor<f32[2, 4]>
  %2 = nn.reduce %1 kind="mean" axes=[1] : !nn.tensor<f32[2, 1]>
  %3 = nn.map %2 (%4: f32) {
    %5 = arith.constant 0.5 : f32
    %6 = arith.addf %4, %5 : f32
    nn.yield %6
  } : !nn.tensor<f32[2, 1]>
  %4 = nn.map %3 (%5: f32) {
    %6 = math.sqrt %5 : f32
    nn.yield %6
  } : !nn.tensor<f32[2, 1]>
  %5 = nn.map %0, %4 (%6: f32, %7: f32) {
    %8 = arith.divf %6, %7 : f32
    nn.yield %8
  } : !nn.tensor<f32[2, 4]>
  nn.output %5, %3 names=["y0", "y1"]
}

// -----

// A cube is not a square.
// CHECK-LABEL: inputs=["cube"
// CHECK-NOT: nn.norm
// CHECK: nn.output
nn.graph inputs=["cube"] (%0: !nn.tensor<f32[2, 4]>) {
  %1 = nn.map %0 (%2: f32) {
    %3 = arith.constant 3.0 : f32
    %4 = math.powf %2, %3 : f32
    nn.yield %4
  } : !nn.tensor<f32[2, 4]>
  %2 = nn.reduce %1 kind="mean" axes=[1] : !nn.tensor<f32[2, 1]>
  %3 = nn.map %2 (%4: f32) {
    %5 = arith.constant 0.5 : f32
    %6 = arith.addf %4, %5 : f32
    nn.yield %6
  } : !nn.tensor<f32[2, 1]>
  %4 = nn.map %3 (%5: f32) {
    %6 = math.sqrt %5 : f32
    nn.yield %6
  } : !nn.tensor<f32[2, 1]>
  %5 = nn.map %0, %4 (%6: f32, %7: f32) {
    %8 = arith.divf %6, %7 : f32
    nn.yield %8
  } : !nn.tensor<f32[2, 4]>
  nn.output %5 names=["y"]
}

// -----

// A group norm gets its channels back.
// CHECK-LABEL: inputs=["grouped"
// CHECK: nn.norm {{.*}} axes=[2, 3] {{.*}} !nn.tensor<f32[1, 2, 3, 5]>
nn.graph inputs=["grouped"] (%0: !nn.tensor<f32[1, 6, 5]>) {
  %1 = nn.reshape %0 : !nn.tensor<f32[1, 2, 15]>
  %2 = nn.norm %1 axes=[2] epsilon=0.5 centre=1 : !nn.tensor<f32[1, 2, 15]>
  nn.output %2 names=["y"]
}

// -----

// These rows cut through a channel.
// CHECK-LABEL: inputs=["uneven"
// CHECK: nn.norm {{.*}} !nn.tensor<f32[1, 2, 6]>
nn.graph inputs=["uneven"] (%0: !nn.tensor<f32[1, 3, 4]>) {
  %1 = nn.reshape %0 : !nn.tensor<f32[1, 2, 6]>
  %2 = nn.norm %1 axes=[2] epsilon=0.5 centre=1 : !nn.tensor<f32[1, 2, 6]>
  nn.output %2 names=["y"]
}
