// RUN: clathe-opt %s --split-input-file --compile-to buffer | clathe-opt --split-input-file -p generate-kernels | filecheck %s
// RUN: clathe-opt %s --split-input-file -t opencl | filecheck %s --check-prefix SOURCE
// RUN: clathe-opt %s --split-input-file --compile-for gpu -t opencl | filecheck %s --check-prefix GPU

// Equal launches share a kernel, and a symbol is an argument of it.
// CHECK: ocl.kernel key="rows_0" lanes=1 (%tile: index, %lane: index, %{{.*}}, %{{.*}}, %{{.*}}: index)
// CHECK-NOT: ocl.kernel
// CHECK: buf.input key="shared"
// CHECK: ocl.node label="first" kind="softmax" {{.*}} after=[] from ["first"]
// CHECK-NEXT: kernel="rows_0" {{.*}} sizes=[n<1:9>]
// CHECK: ocl.node label="second"
// CHECK-NEXT: kernel="rows_0"
// SOURCE: reqd_work_group_size(1, 1, 1)
// SOURCE-NEXT: void rows_0(global uchar * base0, ulong offset0, global uchar * base1, ulong offset1, int size0)
// SOURCE-NOT: barrier
// GPU: void rows_0(
// GPU: local uchar memory[
// GPU: barrier(CLK_LOCAL_MEM_FENCE);
nn.graph inputs=["shared", "other"] (%0: !nn.tensor<f32[n<1:9>, 16]>, %other: !nn.tensor<f32[n<1:9>, 16]>) {
  %1 = nn.softmax %0 axes=[1] from ["first"] : !nn.tensor<f32[n<1:9>, 16]>
  %2 = nn.softmax %other axes=[1] from ["second"] : !nn.tensor<f32[n<1:9>, 16]>
  nn.output %1, %2 names=["y", "z"]
}

// -----

// Launches that differ get a kernel each, and need no word for faults.
// CHECK: ocl.kernel key="rows_0"
// CHECK: ocl.kernel key="rows_1"
// CHECK: buf.input key="different"
// CHECK-NOT: ocl.faults
// CHECK: kernel="rows_1"
nn.graph inputs=["different"] (%0: !nn.tensor<f32[4, 16]>) {
  %1 = nn.softmax %0 axes=[1] : !nn.tensor<f32[4, 16]>
  %2 = nn.softmax %1 axes=[0] : !nn.tensor<f32[4, 16]>
  nn.output %2 names=["y"]
}

// -----

// Only the launch that checks indices takes a word for faults.
// CHECK: buf.input key="checked"
// CHECK: %[[FAULTS:.*]] = ocl.faults : !buf.memory<i32[1]>
// CHECK: ocl.launch {{.*}} offsets=[0, 0, 0, 0]
// CHECK-NEXT: ocl.launch {{.*}}, %[[FAULTS]] kernel=
// SOURCE: void scatter_1(
// SOURCE: p4[0] =
nn.graph inputs=["checked", "i", "u"] (%0: !nn.tensor<f32[8]>, %1: !nn.tensor<i32[2]>, %2: !nn.tensor<f32[2]>) {
  %3 = nn.scatter %0, %1, %2 axis=0 : !nn.tensor<f32[8]>
  nn.output %3 names=["y"]
}

// -----

// A GPU divides a sigmoid approximately, and any other quotient exactly.
// GPU: void pointwise_0(
// GPU: = FAST_DIVIDE(
// GPU: = v{{[0-9]+}} / v
nn.graph inputs=["quotients"] (%0: !nn.tensor<f32[8]>) {
  %1 = nn.map %0 (%x: f32) {
    %one = arith.constant 1.0 : f32
    %power = math.exp %x : f32
    %sum = arith.addf %one, %power : f32
    %sigmoid = arith.divf %one, %sum : f32
    %quotient = arith.divf %sigmoid, %x : f32
    nn.yield %quotient
  } : !nn.tensor<f32[8]>
  nn.output %1 names=["y"]
}
