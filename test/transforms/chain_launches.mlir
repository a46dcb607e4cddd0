// RUN: clathe-opt %s --split-input-file --compile-for sm_90 --compile-to buffer | clathe-opt --split-input-file -p generate-kernels,chain-launches | filecheck %s
// RUN: clathe-opt %s --split-input-file --compile-for cpu --compile-to kernel | filecheck %s --check-prefix NONE
// RUN: clathe-opt %s --split-input-file --compile-for gpu --compile-to kernel | filecheck %s --check-prefix NONE
// RUN: clathe-opt %s --split-input-file --compile-for sm_90 --disable chaining --compile-to kernel | filecheck %s --check-prefix NONE
// RUN: clathe-opt %s --split-input-file --compile-for sm_90 -t opencl | filecheck %s --check-prefix SOURCE

// NONE-NOT: {{ocl.chain|waits=}}
// NONE: buf.input key="lone"
// NONE-NOT: {{ocl.chain|waits=}}

// A launch waits for the one whose result it reads, and not for those that this one waits for.
// CHECK-LABEL: buf.input key="reads"
// CHECK: ocl.chain key="chain_0" groups=132
// CHECK-NEXT: ocl.node label="first"
// CHECK-NOT: waits=
// CHECK: ocl.node label="second"
// CHECK-NEXT: waits=[0]
// CHECK: ocl.node label="third"
// CHECK-NEXT: waits=[1]
// SOURCE: // Program 0
// SOURCE-NOT: void rows_0(
// SOURCE: void chain_0(
nn.graph inputs=["reads"] (%0: !nn.tensor<f32[16, 16]>) {
  %1 = nn.softmax %0 axes=[1] from ["first"] : !nn.tensor<f32[16, 16]>
  %2 = nn.softmax %1 axes=[1] from ["second"] : !nn.tensor<f32[16, 16]>
  %3 = nn.matmul %2, %1 from ["third"] : !nn.tensor<f32[16, 16]>
  nn.output %3 names=["y"]
}

// -----

// Launches that only read the same memory do not wait.
// CHECK-LABEL: buf.input key="independent"
// CHECK: ocl.chain
// CHECK-NOT: waits=
nn.graph inputs=["independent"] (%0: !nn.tensor<f32[16, 16]>) {
  %1 = nn.softmax %0 axes=[0] : !nn.tensor<f32[16, 16]>
  %2 = nn.softmax %0 axes=[1] : !nn.tensor<f32[16, 16]>
  nn.output %1, %2 names=["y", "z"]
}

// -----

// Two branches share no value, but the second takes the arena memory that the first has read.
// CHECK-LABEL: buf.input key="reuse"
// CHECK: buf.alloc offset=0
// CHECK: buf.alloc offset=0
// CHECK: ocl.chain
// CHECK-NEXT: ocl.node
// CHECK: ocl.node
// CHECK: ocl.node {{.*}} after=[]
// CHECK-NEXT: waits=[1]
nn.graph inputs=["reuse", "other"] (%0: !nn.tensor<f32[16, 16]>, %1: !nn.tensor<f32[16, 16]>) {
  %2 = nn.softmax %0 axes=[1] : !nn.tensor<f32[16, 16]>
  %3 = nn.softmax %2 axes=[1] : !nn.tensor<f32[16, 16]>
  %4 = nn.softmax %1 axes=[1] : !nn.tensor<f32[16, 16]>
  %5 = nn.softmax %4 axes=[1] : !nn.tensor<f32[16, 16]>
  nn.output %3, %5 names=["y", "z"]
}

// -----

// Many groups in a unit hide each other's latency, which a long node needs more than a launch less.
// CHECK-LABEL: buf.input key="long"
// CHECK-NOT: ocl.chain
nn.graph inputs=["long"] (%0: !nn.tensor<f32[4096, 16384]>) {
  %1 = nn.softmax %0 axes=[1] : !nn.tensor<f32[4096, 16384]>
  %2 = nn.softmax %1 axes=[1] : !nn.tensor<f32[4096, 16384]>
  nn.output %2 names=["y"]
}

// -----

// CHECK-LABEL: buf.input key="symbolic"
// CHECK: ocl.chain
// SOURCE: int first, int last, int dimension0
nn.graph inputs=["symbolic"] (%0: !nn.tensor<f32[n<1:99>, 64]>) {
  %1 = nn.softmax %0 axes=[1] : !nn.tensor<f32[n<1:99>, 64]>
  %2 = nn.softmax %1 axes=[1] : !nn.tensor<f32[n<1:99>, 64]>
  nn.output %2 names=["y"]
}

// -----

// CHECK-LABEL: buf.input key="lone"
// CHECK-NOT: ocl.chain
nn.graph inputs=["lone"] (%0: !nn.tensor<f32[16, 16]>) {
  %1 = nn.softmax %0 axes=[1] : !nn.tensor<f32[16, 16]>
  nn.output %1 names=["y"]
}
