// RUN: clathe-opt %s | clathe-opt | filecheck %s
// RUN: clathe-opt %s --print-op-generic | clathe-opt | filecheck %s

// CHECK: ocl.kernel key="twice" lanes=32 local_bytes=128 (%tile: index, %lane: index, %x: !ocl.pointer<constant f32>, %y: !ocl.pointer<global f32>, %n: index) {
// CHECK-NEXT: %slots = ocl.local offset=0 : !ocl.pointer<local f32>
// CHECK-NEXT: %sums = ocl.private count=1 : !ocl.pointer<private f32, 4>
// CHECK-NEXT: %two = ocl.constant value=2.0 : !ocl.value<f32, 4>
// CHECK-NEXT: ocl.for [min(%n, 4)] unroll=2 (%i: index) {
// CHECK-NEXT: %inside = ocl.holds [%n - %lane - 1] : !ocl.value<bool>
// CHECK-NEXT: %loaded = ocl.load %x, %inside [%tile * 512 + %lane * 16 + %i * 4] align=4 : !ocl.value<f32, 4>
// CHECK-NEXT: %doubled = ocl.apply %loaded, %two f="mul" : !ocl.value<f32, 4>
// CHECK-NEXT: ocl.store %sums, %doubled [0]
// CHECK-NEXT: %last = ocl.extract %doubled lane=3 : !ocl.value<f32>
// CHECK-NEXT: %swapped = ocl.shuffle %last xor=1 : !ocl.value<f32>
// CHECK-NEXT: ocl.store %slots, %swapped [%lane]
// CHECK-NEXT: ocl.barrier
// CHECK-NEXT: ocl.if %inside unless=1 () {
// CHECK-NEXT: %position = ocl.index [(%lane floordiv 2)] : !ocl.value<i32>
// CHECK-NEXT: ocl.store %y, %last [%position]
// CHECK-NEXT: }
// CHECK-NEXT: }
// CHECK-NEXT: }
// CHECK-NEXT: ocl.program arena_bytes=0 peak_live_bytes=0 () {
// CHECK-NEXT: %x = buf.input key="x" : !buf.memory<f32[512], a>
// CHECK-NEXT: %y = buf.output key="y" : !buf.memory<f32[16], a>
// CHECK-NEXT: ocl.node label="twice" kind="elementwise" implementation="pointwise" shape=[16] layout="a" precision="f32" estimate_ns=1000 after=[] () {
// CHECK-NEXT: ocl.launch %x, %y kernel="twice" tiles=1 offsets=[0, 0] sizes=[4]
// CHECK-NEXT: }
// CHECK-NEXT: }
ocl.kernel key="twice" lanes=32 local_bytes=128 (%tile: index, %lane: index, %x: !ocl.pointer<constant f32>, %y: !ocl.pointer<global f32>, %n: index) {
  %slots = ocl.local offset=0 : !ocl.pointer<local f32>
  %sums = ocl.private count=1 : !ocl.pointer<private f32, 4>
  %two = ocl.constant value=2.0 : !ocl.value<f32, 4>
  ocl.for [min(%n, 4)] unroll=2 (%i: index) {
    %inside = ocl.holds [%n - %lane - 1] : !ocl.value<bool>
    %loaded = ocl.load %x, %inside [%tile * 512 + %lane * 16 + %i * 4] align=4 : !ocl.value<f32, 4>
    %doubled = ocl.apply %loaded, %two f="mul" : !ocl.value<f32, 4>
    ocl.store %sums, %doubled [0]
    %last = ocl.extract %doubled lane=3 : !ocl.value<f32>
    %swapped = ocl.shuffle %last xor=1 : !ocl.value<f32>
    ocl.store %slots, %swapped [%lane]
    ocl.barrier
    ocl.if %inside unless=1 () {
      %position = ocl.index [(%lane floordiv 2)] : !ocl.value<i32>
      ocl.store %y, %last [%position]
    }
  }
}
ocl.program arena_bytes=0 peak_live_bytes=0 () {
  %x = buf.input key="x" : !buf.memory<f32[512], a>
  %y = buf.output key="y" : !buf.memory<f32[16], a>
  ocl.node label="twice" kind="elementwise" implementation="pointwise" shape=[16] layout="a" precision="f32" estimate_ns=1000 after=[] () {
    ocl.launch %x, %y kernel="twice" tiles=1 offsets=[0, 0] sizes=[4]
  }
}
