// RUN: clathe-opt %s --compile-for sm_80 -t opencl | filecheck %s --check-prefix NATIVE
// RUN: clathe-opt %s --compile-for sm_80 -t 'opencl{portable=true}' | filecheck %s --check-prefix TWIN

// NATIVE: mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
// NATIVE: void mma_0(

// TWIN-NOT: __asm__
// TWIN: void mma_f16_f16(int lane, local uint *exchange
// TWIN-NOT: __asm__
// TWIN: void mma_0(
// TWIN-NOT: __asm__
nn.graph inputs=["a", "b"] (%0: !nn.tensor<f16[64, 64]>, %1: !nn.tensor<f16[64, 64]>) {
  %2 = nn.matmul %0, %1 : !nn.tensor<f16[64, 64]>
  nn.output %2 names=["y"]
}
