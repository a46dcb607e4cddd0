// RUN: clathe-opt %s --compile-to graph | filecheck %s --check-prefix GRAPH
// RUN: clathe-opt %s -p fuse-elementwise --compile-to buffer | filecheck %s --check-prefix BUFFER
// RUN: clathe-opt %s --compile-to layout | clathe-opt - --compile-to kernel | filecheck %s --check-prefix KERNEL
// RUN: clathe-opt %s -t sm_90 --precision f16 --disable fusion | filecheck %s --check-prefix OPTIONS
// RUN: clathe-opt %s --target gpu -t opencl | filecheck %s --check-prefix OPENCL

// GRAPH: nn.fused
// GRAPH-NEXT: nn.softmax

// BUFFER: buf.program arena_bytes=0
// BUFFER: buf.launch

// KERNEL: ocl.kernel
// KERNEL: ocl.program

// OPTIONS: builtin.module attributes {{.*}}"f16"{{.*}}"fusion"{{.*}}90
// OPTIONS-NOT: nn.fused

// OPENCL: void rows_0(
nn.graph inputs=["x"] (%x: !nn.tensor<f32[4, 64]>) {
  %y = nn.softmax %x axes=[1] : !nn.tensor<f32[4, 64]>
  nn.output %y names=["y"]
}
