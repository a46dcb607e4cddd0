// RUN: clathe-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: the key must be a C name
ocl.kernel key="a b" lanes=1 (%tile: index, %lane: index) {
}

// -----

// CHECK: the arguments must be the tile, the lane, pointers, and then sizes
ocl.kernel key="k" lanes=1 (%tile: index) {
}

// -----

// CHECK: expected only ocl ops
ocl.kernel key="k" lanes=1 (%tile: index, %lane: index, %c: !ocl.pointer<constant f32>, %p: !ocl.pointer<global f32>) {
  %v = ocl.constant value=1.0 : !ocl.value<f32>
  %a = arith.constant 1 : i32
}

// -----

// CHECK: constant memory cannot be written
ocl.kernel key="k" lanes=1 (%tile: index, %lane: index, %c: !ocl.pointer<constant f32>, %p: !ocl.pointer<global f32>) {
  %v = ocl.constant value=1.0 : !ocl.value<f32>
  ocl.store %c, %v [%tile]
}

// -----

// CHECK: a pointer to f32 does not hold i32
ocl.kernel key="k" lanes=1 (%tile: index, %lane: index, %c: !ocl.pointer<constant f32>, %p: !ocl.pointer<global f32>) {
  %v = ocl.constant value=1.0 : !ocl.value<f32>
  %a = ocl.load %p [0] : !ocl.value<i32>
}

// -----

// CHECK: a mask is one bool
ocl.kernel key="k" lanes=1 (%tile: index, %lane: index, %c: !ocl.pointer<constant f32>, %p: !ocl.pointer<global f32>) {
  %v = ocl.constant value=1.0 : !ocl.value<f32>
  ocl.store %p, %v, %v [0]
}

// -----

// CHECK: expected 1 index expressions
ocl.kernel key="k" lanes=1 (%tile: index, %lane: index, %c: !ocl.pointer<constant f32>, %p: !ocl.pointer<global f32>) {
  %v = ocl.constant value=1.0 : !ocl.value<f32>
  ocl.store %p, %v [0, 1]
}

// -----

// CHECK: an expression may only use indices and i32 scalars
ocl.kernel key="k" lanes=1 (%tile: index, %lane: index, %c: !ocl.pointer<constant f32>, %p: !ocl.pointer<global f32>) {
  %v = ocl.constant value=1.0 : !ocl.value<f32>
  ocl.store %p, %v [%v]
}

// -----

// CHECK: unknown function 'system'
ocl.kernel key="k" lanes=1 (%tile: index, %lane: index, %c: !ocl.pointer<constant f32>, %p: !ocl.pointer<global f32>) {
  %v = ocl.constant value=1.0 : !ocl.value<f32>
  %a = ocl.apply %v f="system" : !ocl.value<f32>
}

// -----

// CHECK: fma takes 3 operands
ocl.kernel key="k" lanes=1 (%tile: index, %lane: index, %c: !ocl.pointer<constant f32>, %p: !ocl.pointer<global f32>) {
  %v = ocl.constant value=1.0 : !ocl.value<f32>
  %a = ocl.apply %v, %v f="fma" : !ocl.value<f32>
}

// -----

// CHECK: the operands of add must have the type of its result
ocl.kernel key="k" lanes=1 (%tile: index, %lane: index, %c: !ocl.pointer<constant f32>, %p: !ocl.pointer<global f32>) {
  %v = ocl.constant value=1.0 : !ocl.value<f32>
  %a = ocl.apply %v, %v f="add" : !ocl.value<f32, 4>
}

// -----

// CHECK: expected 16 and 8 bytes of 16-bit floats or 8-bit integers
ocl.kernel key="k" lanes=1 (%tile: index, %lane: index, %c: !ocl.pointer<constant f32>, %p: !ocl.pointer<global f32>) {
  %v = ocl.constant value=1.0 : !ocl.value<f32>
  %s = ocl.private count=4 : !ocl.pointer<private f32>
  ocl.mma %s, %v, %v [0]
}

// -----

// CHECK: an allocation lies outside the arena
ocl.program arena_bytes=8 peak_live_bytes=8 () {
  %a = buf.alloc offset=0 : !buf.memory<f32[4]>
}

// -----

// CHECK: there is no kernel 'missing' with such arguments
ocl.program arena_bytes=8 peak_live_bytes=8 () {
  ocl.launch kernel="missing" tiles=1 offsets=[]
}
