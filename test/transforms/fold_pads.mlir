// RUN: clathe-opt %s -p fold-constants,fold-pads --split-input-file | filecheck %s

// The widths add up.
// CHECK-LABEL: inputs=["zeros"
// CHECK-NOT: nn.generate
// CHECK: nn.conv {{.*}} before=[2] after=[3]
nn.graph inputs=["zeros"] (%0: !nn.tensor<f32[1, 1, 4]>) {
  %1 = nn.constant data=f32[] [0.0] : !nn.tensor<f32[]>
  %2 = nn.reshape %1 : !nn.tensor<f32[]>
  %3 = nn.generate %0, %2 kind="pad" (%4: i32, %5: i32, %6: i32) {
    %7 = arith.constant true
    %8 = arith.constant 1 : i32
    %9 = arith.subi %6, %8 : i32
    %10 = arith.constant 0 : i32
    %11 = arith.cmpi sle, %10, %9 : i32
    %12 = arith.constant 4 : i32
    %13 = arith.cmpi slt, %9, %12 : i32
    %14 = arith.andi %11, %13 : i1
    %15 = arith.andi %7, %14 : i1
    %16 = nn.load %4, %5, %9 tensor=0 : f32
    %17 = nn.load tensor=1 : f32
    %18 = arith.select %15, %16, %17 : f32
    nn.yield %18
  } : !nn.tensor<f32[1, 1, 7]>
  %4 = nn.constant data=f32[1, 1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 1, 2]>
  %5 = nn.conv %3, %4 strides=[1] before=[1] after=[1] : !nn.tensor<f32[1, 1, 8]>
  nn.output %5 names=["y"]
}

// -----

// The pad stands before a transpose.
// CHECK-LABEL: inputs=["channels_last"
// CHECK-NOT: nn.generate
// CHECK: nn.transpose
// CHECK-NEXT: nn.conv {{.*}} before=[0] after=[1]
nn.graph inputs=["channels_last"] (%0: !nn.tensor<f32[1, 4, 2]>) {
  %1 = nn.constant data=f32[] [0.0] : !nn.tensor<f32[]>
  %2 = nn.reshape %1 : !nn.tensor<f32[]>
  %3 = nn.generate %0, %2 kind="pad" (%4: i32, %5: i32, %6: i32) {
    %7 = arith.constant true
    %8 = arith.constant 0 : i32
    %9 = arith.subi %5, %8 : i32
    %10 = arith.constant 0 : i32
    %11 = arith.cmpi sle, %10, %9 : i32
    %12 = arith.constant 4 : i32
    %13 = arith.cmpi slt, %9, %12 : i32
    %14 = arith.andi %11, %13 : i1
    %15 = arith.andi %7, %14 : i1
    %16 = nn.load %4, %9, %6 tensor=0 : f32
    %17 = nn.load tensor=1 : f32
    %18 = arith.select %15, %16, %17 : f32
    nn.yield %18
  } : !nn.tensor<f32[1, 5, 2]>
  %4 = nn.transpose %3 permutation=[0, 2, 1] : !nn.tensor<f32[1, 2, 5]>
  %5 = nn.constant data=f32[1, 2, 2] [1.0, 2.0, 3.0, 4.0] : !nn.tensor<f32[1, 2, 2]>
  %6 = nn.conv %4, %5 strides=[1] before=[0] after=[0] : !nn.tensor<f32[1, 1, 4]>
  nn.output %6 names=["y"]
}

// -----

// The fill is not zero.
// CHECK-LABEL: inputs=["ones"
// CHECK: nn.generate
// CHECK: before=[1] after=[1]
nn.graph inputs=["ones"] (%0: !nn.tensor<f32[1, 1, 4]>) {
  %1 = nn.constant data=f32[] [1.0] : !nn.tensor<f32[]>
  %2 = nn.reshape %1 : !nn.tensor<f32[]>
  %3 = nn.generate %0, %2 kind="pad" (%4: i32, %5: i32, %6: i32) {
    %7 = arith.constant true
    %8 = arith.constant 1 : i32
    %9 = arith.subi %6, %8 : i32
    %10 = arith.constant 0 : i32
    %11 = arith.cmpi sle, %10, %9 : i32
    %12 = arith.constant 4 : i32
    %13 = arith.cmpi slt, %9, %12 : i32
    %14 = arith.andi %11, %13 : i1
    %15 = arith.andi %7, %14 : i1
    %16 = nn.load %4, %5, %9 tensor=0 : f32
    %17 = nn.load tensor=1 : f32
    %18 = arith.select %15, %16, %17 : f32
    nn.yield %18
  } : !nn.tensor<f32[1, 1, 7]>
  %4 = nn.constant data=f32[1, 1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 1, 2]>
  %5 = nn.conv %3, %4 strides=[1] before=[1] after=[1] : !nn.tensor<f32[1, 1, 8]>
  nn.output %5 names=["y"]
}

// -----

// The edge is repeated.
// CHECK-LABEL: inputs=["edge"
// CHECK: nn.generate
// CHECK: before=[1] after=[1]
nn.graph inputs=["edge"] (%0: !nn.tensor<f32[1, 1, 4]>) {
  %1 = nn.generate %0 kind="pad" (%2: i32, %3: i32, %4: i32) {
    %5 = arith.constant true
    %6 = arith.constant 1 : i32
    %7 = arith.subi %4, %6 : i32
    %8 = nn.load %2, %3, %7 tensor=0 : f32
    nn.yield %8
  } : !nn.tensor<f32[1, 1, 7]>
  %2 = nn.constant data=f32[1, 1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 1, 2]>
  %3 = nn.conv %1, %2 strides=[1] before=[1] after=[1] : !nn.tensor<f32[1, 1, 8]>
  nn.output %3 names=["y"]
}

// -----

// Channels are padded.
// CHECK-LABEL: inputs=["channels"
// CHECK: nn.generate
// CHECK: before=[1] after=[1]
nn.graph inputs=["channels"] (%0: !nn.tensor<f32[1, 1, 4]>) {
  %1 = nn.constant data=f32[] [0.0] : !nn.tensor<f32[]>
  %2 = nn.reshape %1 : !nn.tensor<f32[]>
  %3 = nn.generate %0, %2 kind="pad" (%4: i32, %5: i32, %6: i32) {
    %7 = arith.constant true
    %8 = arith.constant 1 : i32
    %9 = arith.subi %5, %8 : i32
    %10 = arith.constant 0 : i32
    %11 = arith.cmpi sle, %10, %9 : i32
    %12 = arith.constant 1 : i32
    %13 = arith.cmpi slt, %9, %12 : i32
    %14 = arith.andi %11, %13 : i1
    %15 = arith.andi %7, %14 : i1
    %16 = nn.load %4, %9, %6 tensor=0 : f32
    %17 = nn.load tensor=1 : f32
    %18 = arith.select %15, %16, %17 : f32
    nn.yield %18
  } : !nn.tensor<f32[1, 2, 4]>
  %4 = nn.constant data=f32[1, 2, 2] [1.0, 2.0, 3.0, 4.0] : !nn.tensor<f32[1, 2, 2]>
  %5 = nn.conv %3, %4 strides=[1] before=[1] after=[1] : !nn.tensor<f32[1, 1, 5]>
  nn.output %5 names=["y"]
}

// -----

// The pad crops.
// CHECK-LABEL: inputs=["crop"
// CHECK: nn.generate
// CHECK: before=[1] after=[1]
nn.graph inputs=["crop"] (%0: !nn.tensor<f32[1, 1, 4]>) {
  %1 = nn.constant data=f32[] [0.0] : !nn.tensor<f32[]>
  %2 = nn.reshape %1 : !nn.tensor<f32[]>
  %3 = nn.generate %0, %2 kind="pad" (%4: i32, %5: i32, %6: i32) {
    %7 = arith.constant true
    %8 = arith.constant -1 : i32
    %9 = arith.subi %6, %8 : i32
    %10 = arith.constant 0 : i32
    %11 = arith.cmpi sle, %10, %9 : i32
    %12 = arith.constant 4 : i32
    %13 = arith.cmpi slt, %9, %12 : i32
    %14 = arith.andi %11, %13 : i1
    %15 = arith.andi %7, %14 : i1
    %16 = nn.load %4, %5, %9 tensor=0 : f32
    %17 = nn.load tensor=1 : f32
    %18 = arith.select %15, %16, %17 : f32
    nn.yield %18
  } : !nn.tensor<f32[1, 1, 3]>
  %4 = nn.constant data=f32[1, 1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 1, 2]>
  %5 = nn.conv %3, %4 strides=[1] before=[1] after=[1] : !nn.tensor<f32[1, 1, 4]>
  nn.output %5 names=["y"]
}

// -----

// The input is spread.
// CHECK-LABEL: inputs=["spread"
// CHECK: nn.generate
// CHECK: before=[1] after=[1]
nn.graph inputs=["spread"] (%0: !nn.tensor<f32[1, 1, 4]>) {
  %1 = nn.constant data=f32[] [0.0] : !nn.tensor<f32[]>
  %2 = nn.reshape %1 : !nn.tensor<f32[]>
  %3 = nn.generate %0, %2 kind="pad" (%4: i32, %5: i32, %6: i32) {
    %7 = arith.constant true
    %8 = arith.constant 1 : i32
    %9 = arith.subi %6, %8 : i32
    %10 = arith.constant 0 : i32
    %11 = arith.cmpi sle, %10, %9 : i32
    %12 = arith.constant 4 : i32
    %13 = arith.cmpi slt, %9, %12 : i32
    %14 = arith.andi %11, %13 : i1
    %15 = arith.andi %7, %14 : i1
    %16 = nn.load %4, %5, %9 tensor=0 : f32
    %17 = nn.load tensor=1 : f32
    %18 = arith.select %15, %16, %17 : f32
    nn.yield %18
  } : !nn.tensor<f32[1, 1, 6]>
  %4 = nn.constant data=f32[1, 1, 2] [1.0, 2.0] : !nn.tensor<f32[1, 1, 2]>
  %5 = nn.conv %3, %4 spread=[2] strides=[1] before=[1] after=[1] : !nn.tensor<f32[1, 1, 12]>
  nn.output %5 names=["y"]
}

// -----

// The outer taps never reach the input along the first axis. They do along the second.
// CHECK-LABEL: inputs=["idle"
// CHECK: data=f32[1, 1, 1, 3] [4.0, 5.0, 6.0]
// CHECK: before=[0, 3] after=[0, 3]
nn.graph inputs=["idle"] (%0: !nn.tensor<f32[1, 1, 3, 4]>) {
  %1 = nn.constant data=f32[1, 1, 3, 3] [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0] : !nn.tensor<f32[1, 1, 3, 3]>
  %2 = nn.conv %0, %1 strides=[1, 1] dilations=[3, 3] before=[3, 3] after=[3, 3] : !nn.tensor<f32[1, 1, 3, 4]>
  nn.output %2 names=["y"]
}
