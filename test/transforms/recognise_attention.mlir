// RUN: clathe-opt %s -p recognise-attention --split-input-file | filecheck %s

// A scale and a bias.
// CHECK-LABEL: inputs=["scaled"
// CHECK-NEXT: nn.attention %0, %1, %3, %2 scale=0.5 :
// CHECK-NEXT: nn.output
nn.graph inputs=["scaled", "k", "bias", "v"] (%0: !nn.tensor<f32[2, 4]>, %1: !nn.tensor<f32[3, 4]>, %2: !nn.tensor<f32[1, 3]>, %3: !nn.tensor<f32[3, 4]>) {
  %4 = nn.transpose %1 permutation=[1, 0] : !nn.tensor<f32[4, 3]>
  %5 = nn.matmul %0, %4 : !nn.tensor<f32[2, 3]>
  %6 = nn.map %5 (%7: f32) {
    %8 = arith.constant 2.0 : f32
    %9 = arith.divf %7, %8 : f32
    nn.yield %9
  } : !nn.tensor<f32[2, 3]>
  %7 = nn.map %2, %6 (%8: f32, %9: f32) {
    %10 = arith.addf %8, %9 : f32
    nn.yield %10
  } : !nn.tensor<f32[2, 3]>
  %8 = nn.softmax %7 axes=[1] : !nn.tensor<f32[2, 3]>
  %9 = nn.matmul %8, %3 : !nn.tensor<f32[2, 4]>
  nn.output %9 names=["y"]
}

// -----

// Scales on both operands, and a key that arrives transposed.
// CHECK-LABEL: inputs=["split_scale"
// CHECK-NEXT: %[[K:.*]] = nn.transpose %1 permutation=[1, 0]
// CHECK-NEXT: nn.attention %0, %[[K]], %2 scale=0.125
nn.graph inputs=["split_scale", "k", "v"] (%0: !nn.tensor<f32[2, 4]>, %1: !nn.tensor<f32[4, 3]>, %2: !nn.tensor<f32[3, 4]>) {
  %3 = nn.map %0 (%4: f32) {
    %5 = arith.constant 0.5 : f32
    %6 = arith.mulf %4, %5 : f32
    nn.yield %6
  } : !nn.tensor<f32[2, 4]>
  %4 = nn.map %1 (%5: f32) {
    %6 = arith.constant 0.25 : f32
    %7 = arith.mulf %5, %6 : f32
    nn.yield %7
  } : !nn.tensor<f32[4, 3]>
  %5 = nn.matmul %3, %4 : !nn.tensor<f32[2, 3]>
  %6 = nn.softmax %5 axes=[1] : !nn.tensor<f32[2, 3]>
  %7 = nn.matmul %6, %2 : !nn.tensor<f32[2, 4]>
  nn.output %7 names=["y"]
}

// -----

// A select becomes a bias, and the guard against NaN a flag.
// CHECK-LABEL: inputs=["masked"
// CHECK-NEXT: %[[BIAS:.*]] = nn.map %2
// CHECK: nn.attention %0, %1, %3, %[[BIAS]] scale=1.0 guarded=1
nn.graph inputs=["masked", "k", "mask", "v"] (%0: !nn.tensor<f32[2, 4]>, %1: !nn.tensor<f32[3, 4]>, %2: !nn.tensor<bool[1, 3]>, %3: !nn.tensor<f32[3, 4]>) {
  %4 = nn.transpose %1 permutation=[1, 0] : !nn.tensor<f32[4, 3]>
  %5 = nn.matmul %0, %4 : !nn.tensor<f32[2, 3]>
  %6 = nn.map %2, %5 (%7: i1, %8: f32) {
    %9 = arith.constant 0xff800000 : f32
    %10 = arith.select %7, %8, %9 : f32
    nn.yield %10
  } : !nn.tensor<f32[2, 3]>
  %7 = nn.softmax %6 axes=[1] : !nn.tensor<f32[2, 3]>
  %8 = nn.map %7, %7 (%9: f32, %10: f32) {
    %11 = arith.cmpf une, %9, %10 : f32
    nn.yield %11
  } : !nn.tensor<bool[2, 3]>
  %9 = nn.map %8, %7 (%10: i1, %11: f32) {
    %12 = arith.constant 0.0 : f32
    %13 = arith.select %10, %12, %11 : f32
    nn.yield %13
  } : !nn.tensor<f32[2, 3]>
  %10 = nn.matmul %9, %3 : !nn.tensor<f32[2, 4]>
  nn.output %10 names=["y"]
}

// -----

// The weights have another user.
// CHECK-LABEL: inputs=["weights_used"
// CHECK-NOT: nn.attention
// CHECK: nn.output
nn.graph inputs=["weights_used", "k", "v"] (%0: !nn.tensor<f32[2, 4]>, %1: !nn.tensor<f32[3, 4]>, %2: !nn.tensor<f32[3, 4]>) {
  %3 = nn.transpose %1 permutation=[1, 0] : !nn.tensor<f32[4, 3]>
  %4 = nn.matmul %0, %3 : !nn.tensor<f32[2, 3]>
  %5 = nn.softmax %4 axes=[1] : !nn.tensor<f32[2, 3]>
  %6 = nn.matmul %5, %2 : !nn.tensor<f32[2, 4]>
  nn.output %6, %5 names=["y0", "y1"]
}

// -----

// The softmax runs over the queries.
// CHECK-LABEL: inputs=["columns"
// CHECK-NOT: nn.attention
// CHECK: nn.output
nn.graph inputs=["columns", "k", "v"] (%0: !nn.tensor<f32[2, 4]>, %1: !nn.tensor<f32[3, 4]>, %2: !nn.tensor<f32[3, 4]>) {
  %3 = nn.transpose %1 permutation=[1, 0] : !nn.tensor<f32[4, 3]>
  %4 = nn.matmul %0, %3 : !nn.tensor<f32[2, 3]>
  %5 = nn.softmax %4 axes=[0] : !nn.tensor<f32[2, 3]>
  %6 = nn.matmul %5, %2 : !nn.tensor<f32[2, 4]>
  nn.output %6 names=["y"]
}

// -----

// No kernel takes so large a head.
// CHECK-LABEL: inputs=["wide_head"
// CHECK-NOT: nn.attention
// CHECK: nn.output
nn.graph inputs=["wide_head", "k", "v"] (%0: !nn.tensor<f32[2, 512]>, %1: !nn.tensor<f32[3, 512]>, %2: !nn.tensor<f32[3, 512]>) {
  %3 = nn.transpose %1 permutation=[1, 0] : !nn.tensor<f32[512, 3]>
  %4 = nn.matmul %0, %3 : !nn.tensor<f32[2, 3]>
  %5 = nn.softmax %4 axes=[1] : !nn.tensor<f32[2, 3]>
  %6 = nn.matmul %5, %2 : !nn.tensor<f32[2, 512]>
  nn.output %6 names=["y"]
}

// -----

// A GPU has a kernel for 16-bit storage.
// CHECK-LABEL: inputs=["tensor_cores"
// CHECK-NEXT: nn.attention
builtin.module attributes {nn.target = #nn.target<sm_80>, nn.precision = #nn.text<"f16">} {
  nn.graph inputs=["tensor_cores", "k", "v"] (%0: !nn.tensor<f32[2, 16]>, %1: !nn.tensor<f32[3, 16]>, %2: !nn.tensor<f32[3, 16]>) {
    %3 = nn.transpose %1 permutation=[1, 0] : !nn.tensor<f32[16, 3]>
    %4 = nn.matmul %0, %3 : !nn.tensor<f32[2, 3]>
    %5 = nn.softmax %4 axes=[1] : !nn.tensor<f32[2, 3]>
    %6 = nn.matmul %5, %2 : !nn.tensor<f32[2, 16]>
    nn.output %6 names=["y"]
  }
}

// -----

// Any GPU has one for f32.
// CHECK-LABEL: inputs=["gpu_f32"
// CHECK: nn.attention
// CHECK: nn.output
builtin.module attributes {nn.target = #nn.target<sm_80>} {
  nn.graph inputs=["gpu_f32", "k", "v"] (%0: !nn.tensor<f32[2, 16]>, %1: !nn.tensor<f32[3, 16]>, %2: !nn.tensor<f32[3, 16]>) {
    %3 = nn.transpose %1 permutation=[1, 0] : !nn.tensor<f32[16, 3]>
    %4 = nn.matmul %0, %3 : !nn.tensor<f32[2, 3]>
    %5 = nn.softmax %4 axes=[1] : !nn.tensor<f32[2, 3]>
    %6 = nn.matmul %5, %2 : !nn.tensor<f32[2, 16]>
    nn.output %6 names=["y"]
  }
}

// -----

// Tensor cores have none for a head that is narrower than their 16.
// CHECK-LABEL: inputs=["tiny_head"
// CHECK-NOT: nn.attention
// CHECK: nn.output
builtin.module attributes {nn.target = #nn.target<sm_80>, nn.precision = #nn.text<"f16">} {
  nn.graph inputs=["tiny_head", "k", "v"] (%0: !nn.tensor<f32[2, 6]>, %1: !nn.tensor<f32[3, 6]>, %2: !nn.tensor<f32[3, 6]>) {
    %3 = nn.transpose %1 permutation=[1, 0] : !nn.tensor<f32[6, 3]>
    %4 = nn.matmul %0, %3 : !nn.tensor<f32[2, 3]>
    %5 = nn.softmax %4 axes=[1] : !nn.tensor<f32[2, 3]>
    %6 = nn.matmul %5, %2 : !nn.tensor<f32[2, 6]>
    nn.output %6 names=["y"]
  }
}

// -----

// Fusion is off.
// CHECK-LABEL: inputs=["disabled"
// CHECK-NOT: nn.attention
// CHECK: nn.output
builtin.module attributes {nn.disable = #nn.texts<["fusion"]>} {
  nn.graph inputs=["disabled", "k", "v"] (%0: !nn.tensor<f32[2, 4]>, %1: !nn.tensor<f32[3, 4]>, %2: !nn.tensor<f32[3, 4]>) {
    %3 = nn.transpose %1 permutation=[1, 0] : !nn.tensor<f32[4, 3]>
    %4 = nn.matmul %0, %3 : !nn.tensor<f32[2, 3]>
    %5 = nn.softmax %4 axes=[1] : !nn.tensor<f32[2, 3]>
    %6 = nn.matmul %5, %2 : !nn.tensor<f32[2, 4]>
    nn.output %6 names=["y"]
  }
}

// -----

// An attention whose heads are too large for a kernel is written out, and one that fits stays.
// CHECK-LABEL: inputs=["wide_heads"
// CHECK-NEXT: nn.transpose
// CHECK-NEXT: nn.matmul
// CHECK: arith.mulf
// CHECK: nn.softmax
// CHECK: arith.select
// CHECK: nn.matmul
// CHECK-NEXT: nn.attention %1, %1, %1
nn.graph inputs=["wide_heads", "small"] (%0: !nn.tensor<f32[2, 300]>, %1: !nn.tensor<f32[2, 4]>) {
  %2 = nn.attention %0, %0, %0 scale=0.5 guarded=1 : !nn.tensor<f32[2, 300]>
  %3 = nn.attention %1, %1, %1 scale=0.5 : !nn.tensor<f32[2, 4]>
  nn.output %2, %3 names=["y", "z"]
}

// -----

// A mask for each window gives the attention its heads, and is summed with the other bias.
// CHECK-LABEL: inputs=["windows"
// CHECK-NOT: nn.softmax
// CHECK: nn.map
// CHECK: nn.attention {{.*}} : !nn.tensor<f32[2, 3, 4, 8]>
// CHECK-NEXT: nn.reshape
nn.graph inputs=["windows", "rel", "mask"] (%0: !nn.tensor<f32[6, 4, 8]>, %1: !nn.tensor<f32[1, 4, 4]>, %2: !nn.tensor<f32[1, 3, 4, 4]>) {
  %3 = nn.transpose %0 permutation=[0, 2, 1] : !nn.tensor<f32[6, 8, 4]>
  %4 = nn.matmul %0, %3 : !nn.tensor<f32[6, 4, 4]>
  %5 = nn.map %4, %1 (%6: f32, %7: f32) {
    %8 = arith.addf %6, %7 : f32
    nn.yield %8
  } : !nn.tensor<f32[6, 4, 4]>
  %6 = nn.reshape %5 : !nn.tensor<f32[2, 3, 4, 4]>
  %7 = nn.map %6, %2 (%8: f32, %9: f32) {
    %10 = arith.addf %8, %9 : f32
    nn.yield %10
  } : !nn.tensor<f32[2, 3, 4, 4]>
  %8 = nn.reshape %7 : !nn.tensor<f32[6, 4, 4]>
  %9 = nn.softmax %8 axes=[2] : !nn.tensor<f32[6, 4, 4]>
  %10 = nn.matmul %9, %0 : !nn.tensor<f32[6, 4, 8]>
  nn.output %10 names=["y"]
}

// -----

// The reshape mixes queries with heads.
// CHECK-LABEL: inputs=["mixed"
// CHECK: nn.softmax
nn.graph inputs=["mixed", "mask"] (%0: !nn.tensor<f32[6, 4, 8]>, %1: !nn.tensor<f32[1, 8, 4]>) {
  %2 = nn.transpose %0 permutation=[0, 2, 1] : !nn.tensor<f32[6, 8, 4]>
  %3 = nn.matmul %0, %2 : !nn.tensor<f32[6, 4, 4]>
  %4 = nn.reshape %3 : !nn.tensor<f32[3, 8, 4]>
  %5 = nn.map %4, %1 (%6: f32, %7: f32) {
    %8 = arith.addf %6, %7 : f32
    nn.yield %8
  } : !nn.tensor<f32[3, 8, 4]>
  %6 = nn.reshape %5 : !nn.tensor<f32[6, 4, 4]>
  %7 = nn.softmax %6 axes=[2] : !nn.tensor<f32[6, 4, 4]>
  %8 = nn.matmul %7, %0 : !nn.tensor<f32[6, 4, 8]>
  nn.output %8 names=["y"]
}

// -----

// An attention takes in the scale of its query, but not that of a key that has another user.
// CHECK-LABEL: inputs=["imported"
// CHECK-NEXT: %[[K:.*]] = nn.map %1
// CHECK: nn.attention %0, %[[K]], %[[K]] scale=0.25
nn.graph inputs=["imported", "k"] (%0: !nn.tensor<f32[2, 4]>, %1: !nn.tensor<f32[3, 4]>) {
  %2 = nn.map %0 (%3: f32) {
    %4 = arith.constant 0.5 : f32
    %5 = arith.mulf %3, %4 : f32
    nn.yield %5
  } : !nn.tensor<f32[2, 4]>
  %3 = nn.map %1 (%4: f32) {
    %5 = arith.constant 3.0 : f32
    %6 = arith.mulf %4, %5 : f32
    nn.yield %6
  } : !nn.tensor<f32[3, 4]>
  %4 = nn.attention %2, %3, %3 scale=0.5 : !nn.tensor<f32[2, 4]>
  nn.output %4, %3 names=["y", "keys"]
}
