// RUN: clathe-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: the result's shape must be [3, 2]
nn.graph inputs=["x"] (%x: !nn.tensor<f32[2, 3]>) {
  %y = nn.transpose %x permutation=[1, 0] : !nn.tensor<f32[2, 3]>
  nn.output %y names=["y"]
}

// -----

// CHECK: [0, 0] is not a permutation of 2 axes
nn.graph inputs=["x"] (%x: !nn.tensor<f32[2, 3]>) {
  %y = nn.transpose %x permutation=[0, 0] : !nn.tensor<f32[2, 2]>
  nn.output %y names=["y"]
}

// -----

// CHECK: cannot reshape [2, 3] to [5]
nn.graph inputs=["x"] (%x: !nn.tensor<f32[2, 3]>) {
  %y = nn.reshape %x : !nn.tensor<f32[5]>
  nn.output %y names=["y"]
}

// -----

// CHECK: a view of f32 cannot be f16
nn.graph inputs=["x"] (%x: !nn.tensor<f32[2, 3]>) {
  %y = nn.reshape %x : !nn.tensor<f16[6]>
  nn.output %y names=["y"]
}

// -----

// CHECK: the result must compute in f32
nn.graph inputs=["x"] (%x: !nn.tensor<f32[2, 3]>) {
  %y = nn.reorder %x : !nn.tensor<i32[2, 3]>
  nn.output %y names=["y"]
}

// -----

// CHECK: the slice leaves [2, 3]
nn.graph inputs=["x"] (%x: !nn.tensor<f32[2, 3]>) {
  %y = nn.slice %x starts=[0, 1] steps=[1, 2] : !nn.tensor<f32[2, 2]>
  nn.output %y names=["y"]
}

// -----

// CHECK: each axis needs a start and a step
nn.graph inputs=["x"] (%x: !nn.tensor<f32[2, 3]>) {
  %y = nn.slice %x starts=[0, 0] steps=[1, 0] : !nn.tensor<f32[2, 2]>
  nn.output %y names=["y"]
}

// -----

// CHECK: shapes [2, 3] and [2, 6] do not broadcast
nn.graph inputs=["x"] (%x: !nn.tensor<f32[2, 3]>) {
  %y = nn.broadcast %x : !nn.tensor<f32[2, 6]>
  nn.output %y names=["y"]
}

// -----

// CHECK: cannot join [2, 3], [3, 3] along axis 1
nn.graph inputs=["x", "z"] (%x: !nn.tensor<f32[2, 3]>, %z: !nn.tensor<f32[3, 3]>) {
  %y = nn.concat %x, %z axis=1 : !nn.tensor<f32[2, 6]>
  nn.output %y names=["y"]
}

// -----

// CHECK: indices must be signed integers
nn.graph inputs=["x"] (%x: !nn.tensor<f32[2, 3]>) {
  %y = nn.scatter %x, %x, %x axis=0 : !nn.tensor<f32[2, 3]>
  nn.output %y names=["y"]
}

// -----

// CHECK: the data is i32
nn.graph inputs=["x"] (%x: !nn.tensor<f32[2, 3]>) {
  %y = nn.constant data=i32[1] [1] : !nn.tensor<f32[1]>
  nn.output %y names=["y"]
}

// -----

// CHECK: cannot multiply matrices of [2, 3] and [2, 3]
nn.graph inputs=["x"] (%x: !nn.tensor<f32[2, 3]>) {
  %y = nn.matmul %x, %x : !nn.tensor<f32[2, 3]>
  nn.output %y names=["y"]
}

// -----

// CHECK: the operands mix f32 and f64
nn.graph inputs=["x", "w"] (%x: !nn.tensor<f32[2, 3]>, %w: !nn.tensor<f64[3, 1]>) {
  %y = nn.matmul %x, %w : !nn.tensor<f32[2, 1]>
  nn.output %y names=["y"]
}

// -----

// CHECK: the bias must stretch to [1, 1]
nn.graph inputs=["x"] (%x: !nn.tensor<f32[1, 3]>) {
  %y = nn.attention %x, %x, %x, %x scale=1.0 : !nn.tensor<f32[1, 3]>
  nn.output %y names=["y"]
}

// -----

// CHECK: unknown reduction 'median'
nn.graph inputs=["x"] (%x: !nn.tensor<f32[2, 3]>) {
  %y = nn.reduce %x kind="median" axes=[0] : !nn.tensor<f32[1, 3]>
  nn.output %y names=["y"]
}

// -----

// CHECK: [2] are not distinct axes of a tensor of rank 2
nn.graph inputs=["x"] (%x: !nn.tensor<f32[2, 3]>) {
  %y = nn.softmax %x axes=[2] : !nn.tensor<f32[2, 3]>
  nn.output %y names=["y"]
}

// -----

// CHECK: the operand must be a float
nn.graph inputs=["x"] (%x: !nn.tensor<i32[2]>) {
  %y = nn.norm %x epsilon=0.1 centre=1 axes=[0] : !nn.tensor<i32[2]>
  nn.output %y names=["y"]
}

// -----

// CHECK: weights [2, 3, 1] in 1 group(s) do not fit an input of [1, 4, 5]
nn.graph inputs=["x", "w"] (%x: !nn.tensor<f32[1, 4, 5]>, %w: !nn.tensor<f32[2, 3, 1]>) {
  %y = nn.conv %x, %w strides=[1] before=[0] after=[0] : !nn.tensor<f32[1, 2, 5]>
  nn.output %y names=["y"]
}

// -----

// CHECK: the window is larger than the padded input
nn.graph inputs=["x"] (%x: !nn.tensor<f32[1, 4, 5]>) {
  %y = nn.pool %x kind="max" window=[9] strides=[1] before=[0] after=[0] : !nn.tensor<f32[1, 4, 1]>
  nn.output %y names=["y"]
}

// -----

// CHECK: unknown kind of pooling
nn.graph inputs=["x"] (%x: !nn.tensor<f32[1, 4, 5]>) {
  %y = nn.pool %x kind="min" window=[1] strides=[1] before=[0] after=[0] : !nn.tensor<f32[1, 4, 5]>
  nn.output %y names=["y"]
}

// -----

// CHECK: the body must take (f32)
nn.graph inputs=["x"] (%x: !nn.tensor<f32[2, 3]>) {
  %y = nn.map %x (%a: i32) {
    nn.yield %a
  } : !nn.tensor<i32[2, 3]>
  nn.output %y names=["y"]
}

// -----

// CHECK: the body must yield one i32
nn.graph inputs=["x"] (%x: !nn.tensor<f32[2, 3]>) {
  %y = nn.map %x (%a: f32) {
    nn.yield %a
  } : !nn.tensor<i32[2, 3]>
  nn.output %y names=["y"]
}

// -----

// CHECK: nn.load cannot be used in this scalar region
nn.graph inputs=["x"] (%x: !nn.tensor<f32[2, 3]>) {
  %y = nn.map %x (%a: f32) {
    %b = nn.load tensor=0 : f32
    nn.yield %b
  } : !nn.tensor<f32[2, 3]>
  nn.output %y names=["y"]
}

// -----

// CHECK: a load does not fit f32[2, 3]
nn.graph inputs=["x"] (%x: !nn.tensor<f32[2, 3]>) {
  %y = nn.generate %x (%i: i32) {
    %b = nn.load %i tensor=0 : f32
    nn.yield %b
  } : !nn.tensor<f32[2]>
  nn.output %y names=["y"]
}

// -----

// CHECK: a load names no operand
nn.graph inputs=["x"] (%x: !nn.tensor<f32[2, 3]>) {
  %y = nn.generate (%i: i32) {
    %b = nn.load %i tensor=0 : f32
    nn.yield %b
  } : !nn.tensor<f32[2]>
  nn.output %y names=["y"]
}

// -----

// CHECK: the body takes the step and the carried values
nn.graph inputs=["x"] (%x: !nn.tensor<f32[2, 3]>) {
  %y = nn.generate (%i: i32) {
    %b = nn.repeat %i count=2 (%step: i32) {
      nn.yield %step
    } : i32
    nn.yield %b
  } : !nn.tensor<i32[2]>
  nn.output %y names=["y"]
}

// -----

// CHECK: the layout changes from nhwc to nchw without a reorder
nn.graph inputs=["x"] (%x: !nn.tensor<f32[1, 4, 2, 2], nhwc>) {
  %y = nn.softmax %x axes=[1] : !nn.tensor<f32[1, 4, 2, 2], nchw>
  nn.output %y names=["y"]
}

// -----

// CHECK: the layout changes from nhwc to nchw without a reorder
nn.graph inputs=["x"] (%x: !nn.tensor<f32[1, 4, 2, 2], nhwc>) {
  %y = nn.pin %x : !nn.tensor<f32[1, 4, 2, 2], nchw>
  nn.output %y names=["y"]
}

// -----

// CHECK: the layout changes from nhwc to nchw without a reorder
nn.graph inputs=["y"] (%y: !nn.tensor<f32[1, 4, 2, 2], nhwc>) {
  nn.output %y names=["y"]
}

// -----

// CHECK: each output needs its own name
nn.graph inputs=["x"] (%x: !nn.tensor<f32[2, 3]>) {
  nn.output %x, %x names=["y", "y"]
}

// -----

// CHECK: no state 'sum' has the type of the assigned value
nn.graph inputs=["y"] (%y: !nn.tensor<f32[2]>) {
  nn.assign %y key="sum"
  nn.output %y names=["y"]
}

// -----

// CHECK: wrong initial type
nn.graph inputs=["x"] (%x: !nn.tensor<f32[2, 3]>) {
  %y = nn.state key="sum" initial=f32[1] [0.0] : !nn.tensor<f32[2]>
  nn.output %y names=["y"]
}

// -----

// CHECK: nn.reshape cannot be fused
nn.graph inputs=["x"] (%x: !nn.tensor<f32[2, 3]>) {
  %y = nn.fused %x (%a: !nn.tensor<f32[2, 3]>) {
    %b = nn.reshape %a : !nn.tensor<f32[6]>
    nn.yield %b
  } : !nn.tensor<f32[6]>
  nn.output %y names=["y"]
}

// -----

// CHECK: only one op of a fused group may be other than elementwise
nn.graph inputs=["x"] (%x: !nn.tensor<f32[2, 3]>) {
  %y = nn.fused %x (%a: !nn.tensor<f32[2, 3]>) {
    %b = nn.softmax %a axes=[0] : !nn.tensor<f32[2, 3]>
    %c = nn.softmax %b axes=[1] : !nn.tensor<f32[2, 3]>
    nn.yield %c
  } : !nn.tensor<f32[2, 3]>
  nn.output %y names=["y"]
}
