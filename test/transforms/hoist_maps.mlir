// RUN: clathe-opt %s -p hoist-maps --split-input-file | filecheck %s

// The constant is transposed to match.
// CHECK-LABEL: inputs=["transpose"
// CHECK-NEXT: nn.softmax
// CHECK-NEXT: nn.constant data=f32[2, 1]
// CHECK-NEXT: nn.map
// CHECK: } : !nn.tensor<f32[2, 3]>
// CHECK-NEXT: nn.transpose
nn.graph inputs=["transpose"] (%0: !nn.tensor<f32[2, 3]>) {
  %1 = nn.softmax %0 axes=[1] : !nn.tensor<f32[2, 3]>
  %2 = nn.transpose %1 permutation=[1, 0] : !nn.tensor<f32[3, 2]>
  %3 = nn.constant data=f32[1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 2]>
  %4 = nn.map %2, %3 (%5: f32, %6: f32) {
    %7 = arith.addf %5, %6 : f32
    nn.yield %7
  } : !nn.tensor<f32[3, 2]>
  nn.output %4 names=["y"]
}

// -----

// The constant covers all of the axes that the reshape splits.
// CHECK-LABEL: inputs=["reshape"
// CHECK: nn.constant data=f32[1, 4]
// CHECK-NEXT: nn.map
// CHECK: nn.reshape
nn.graph inputs=["reshape"] (%0: !nn.tensor<f32[2, 4]>) {
  %1 = nn.softmax %0 axes=[1] : !nn.tensor<f32[2, 4]>
  %2 = nn.reshape %1 : !nn.tensor<f32[2, 2, 2]>
  %3 = nn.constant data=f32[1, 2, 2] [1.0, 2.0, 3.0, 4.0] : !nn.tensor<f32[1, 2, 2]>
  %4 = nn.map %2, %3 (%5: f32, %6: f32) {
    %7 = arith.addf %5, %6 : f32
    nn.yield %7
  } : !nn.tensor<f32[2, 2, 2]>
  nn.output %4 names=["y"]
}

// -----

// The views take the type of the map.
// CHECK-LABEL: inputs=["cast"
// CHECK: nn.map
// CHECK: nn.transpose {{.*}} : !nn.tensor<i32[3, 2]>
nn.graph inputs=["cast"] (%0: !nn.tensor<f32[2, 3]>) {
  %1 = nn.softmax %0 axes=[1] : !nn.tensor<f32[2, 3]>
  %2 = nn.transpose %1 permutation=[1, 0] : !nn.tensor<f32[3, 2]>
  %3 = nn.map %2 (%4: f32) {
    %5 = arith.fptosi %4 : f32 to i32
    nn.yield %5
  } : !nn.tensor<i32[3, 2]>
  nn.output %3 names=["y"]
}

// -----

// The constant covers only one of them, and is repeated.
// CHECK-LABEL: inputs=["partial"
// CHECK: nn.constant data=f32[1, 4] [1.0, 2.0, 1.0, 2.0]
// CHECK-NEXT: nn.map
// CHECK: nn.reshape
nn.graph inputs=["partial"] (%0: !nn.tensor<f32[2, 4]>) {
  %1 = nn.softmax %0 axes=[1] : !nn.tensor<f32[2, 4]>
  %2 = nn.reshape %1 : !nn.tensor<f32[2, 2, 2]>
  %3 = nn.constant data=f32[1, 1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 1, 2]>
  %4 = nn.map %2, %3 (%5: f32, %6: f32) {
    %7 = arith.addf %5, %6 : f32
    nn.yield %7
  } : !nn.tensor<f32[2, 2, 2]>
  nn.output %4 names=["y"]
}

// -----

// The view has another user.
// CHECK-LABEL: inputs=["shared"
// CHECK: nn.transpose
// CHECK-NEXT: nn.map
nn.graph inputs=["shared"] (%0: !nn.tensor<f32[2, 3]>) {
  %1 = nn.softmax %0 axes=[1] : !nn.tensor<f32[2, 3]>
  %2 = nn.transpose %1 permutation=[1, 0] : !nn.tensor<f32[3, 2]>
  %3 = nn.map %2 (%4: f32) {
    %5 = math.absf %4 : f32
    nn.yield %5
  } : !nn.tensor<f32[3, 2]>
  nn.output %2, %3 names=["y0", "y1"]
}

// -----

// There is no producer to fuse with.
// CHECK-LABEL: inputs=["input"
// CHECK: nn.transpose
// CHECK-NEXT: nn.map
nn.graph inputs=["input"] (%0: !nn.tensor<f32[2, 3]>) {
  %1 = nn.transpose %0 permutation=[1, 0] : !nn.tensor<f32[3, 2]>
  %2 = nn.map %1 (%3: f32) {
    %4 = math.absf %3 : f32
    nn.yield %4
  } : !nn.tensor<f32[3, 2]>
  nn.output %2 names=["y"]
}

// -----

// Nothing moves across a pin.
// CHECK-LABEL: inputs=["pin"
// CHECK: nn.pin
// CHECK-NEXT: nn.map
nn.graph inputs=["pin"] (%0: !nn.tensor<f32[2, 3]>) {
  %1 = nn.softmax %0 axes=[1] : !nn.tensor<f32[2, 3]>
  %2 = nn.pin %1 : !nn.tensor<f32[2, 3], ba>
  %3 = nn.map %2 (%4: f32) {
    %5 = math.absf %4 : f32
    nn.yield %5
  } : !nn.tensor<f32[2, 3]>
  nn.output %3 names=["y"]
}

// -----

// Repeated, the constant would be large.
// CHECK-LABEL: inputs=["large"
// CHECK: nn.reshape
// CHECK: nn.map
nn.graph inputs=["large"] (%0: !nn.tensor<f32[2, 40000]>) {
  %1 = nn.softmax %0 axes=[1] : !nn.tensor<f32[2, 40000]>
  %2 = nn.reshape %1 : !nn.tensor<f32[2, 20000, 2]>
  %3 = nn.constant data=f32[1, 1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 1, 2]>
  %4 = nn.map %2, %3 (%5: f32, %6: f32) {
    %7 = arith.addf %5, %6 : f32
    nn.yield %7
  } : !nn.tensor<f32[2, 20000, 2]>
  nn.output %4 names=["y"]
}

// -----

// The slice trims a border.
// CHECK-LABEL: inputs=["border"
// CHECK: nn.map
// CHECK: nn.slice
nn.graph inputs=["border"] (%0: !nn.tensor<f32[2, 8]>) {
  %1 = nn.softmax %0 axes=[1] : !nn.tensor<f32[2, 8]>
  %2 = nn.slice %1 starts=[0, 1] steps=[1, 1] : !nn.tensor<f32[2, 6]>
  %3 = nn.constant data=f32[2, 1] [1.0, 2.0] : !nn.tensor<f32[2, 1]>
  %4 = nn.map %2, %3 (%5: f32, %6: f32) {
    %7 = arith.addf %5, %6 : f32
    nn.yield %7
  } : !nn.tensor<f32[2, 6]>
  nn.output %4 names=["y"]
}

// -----

// The slice drops most of the tensor.
// CHECK-LABEL: inputs=["small_part"
// CHECK: nn.slice
// CHECK: nn.map
nn.graph inputs=["small_part"] (%0: !nn.tensor<f32[2, 8]>) {
  %1 = nn.softmax %0 axes=[1] : !nn.tensor<f32[2, 8]>
  %2 = nn.slice %1 starts=[0, 1] steps=[1, 1] : !nn.tensor<f32[2, 3]>
  %3 = nn.constant data=f32[2, 1] [1.0, 2.0] : !nn.tensor<f32[2, 1]>
  %4 = nn.map %2, %3 (%5: f32, %6: f32) {
    %7 = arith.addf %5, %6 : f32
    nn.yield %7
  } : !nn.tensor<f32[2, 3]>
  nn.output %4 names=["y"]
}

// -----

// The constant varies along the sliced axis.
// CHECK-LABEL: inputs=["varying"
// CHECK: nn.slice
// CHECK: nn.map
nn.graph inputs=["varying"] (%0: !nn.tensor<f32[2, 3]>) {
  %1 = nn.softmax %0 axes=[1] : !nn.tensor<f32[2, 3]>
  %2 = nn.slice %1 starts=[0, 1] steps=[1, 1] : !nn.tensor<f32[2, 2]>
  %3 = nn.constant data=f32[1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 2]>
  %4 = nn.map %2, %3 (%5: f32, %6: f32) {
    %7 = arith.addf %5, %6 : f32
    nn.yield %7
  } : !nn.tensor<f32[2, 2]>
  nn.output %4 names=["y"]
}

// -----

// All maps that share a view cross it.
// CHECK-LABEL: inputs=["activation"
// CHECK-NEXT: nn.softmax
// CHECK-NEXT: nn.map
// CHECK-NOT: nn.transpose
// CHECK: nn.map
// CHECK: nn.transpose
// CHECK-NEXT: nn.output
nn.graph inputs=["activation"] (%0: !nn.tensor<f32[2, 3]>) {
  %1 = nn.softmax %0 axes=[1] : !nn.tensor<f32[2, 3]>
  %2 = nn.transpose %1 permutation=[1, 0] : !nn.tensor<f32[3, 2]>
  %3 = nn.map %2 (%4: f32) {
    %5 = math.tanh %4 : f32
    nn.yield %5
  } : !nn.tensor<f32[3, 2]>
  %4 = nn.map %2, %3 (%5: f32, %6: f32) {
    %7 = arith.mulf %5, %6 : f32
    nn.yield %7
  } : !nn.tensor<f32[3, 2]>
  nn.output %4 names=["y"]
}

// -----

// An earlier operand goes through the inverse view.
// CHECK-LABEL: inputs=["residual"
// CHECK: nn.transpose %1
// CHECK-NEXT: nn.map
// CHECK: nn.transpose
// CHECK-NEXT: nn.output
nn.graph inputs=["residual", "z"] (%0: !nn.tensor<f32[2, 3]>, %1: !nn.tensor<f32[3, 2]>) {
  %2 = nn.softmax %0 axes=[1] : !nn.tensor<f32[2, 3]>
  %3 = nn.transpose %2 permutation=[1, 0] : !nn.tensor<f32[3, 2]>
  %4 = nn.map %3, %1 (%5: f32, %6: f32) {
    %7 = arith.addf %5, %6 : f32
    nn.yield %7
  } : !nn.tensor<f32[3, 2]>
  nn.output %4 names=["y"]
}

// -----

// The other operand is computed later, and takes the map itself.
// CHECK-LABEL: inputs=["later"
// CHECK: nn.transpose
// CHECK-NEXT: nn.softmax
// CHECK-NEXT: nn.map
nn.graph inputs=["later"] (%0: !nn.tensor<f32[2, 2]>) {
  %1 = nn.softmax %0 axes=[1] : !nn.tensor<f32[2, 2]>
  %2 = nn.transpose %1 permutation=[1, 0] : !nn.tensor<f32[2, 2]>
  %3 = nn.softmax %0 axes=[0] : !nn.tensor<f32[2, 2]>
  %4 = nn.map %2, %3 (%5: f32, %6: f32) {
    %7 = arith.addf %5, %6 : f32
    nn.yield %7
  } : !nn.tensor<f32[2, 2]>
  nn.output %4 names=["y"]
}
