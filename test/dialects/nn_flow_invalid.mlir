// RUN: clathe-opt %s --split-input-file --verify-diagnostics | filecheck %s

nn.graph inputs=["x", "n"] (%x: !nn.tensor<f32[4]>, %n: !nn.tensor<i64[1]>) {
  %y = nn.slice %x starts=[0] steps=[1] : !nn.tensor<f32[n<1:4>]>
  nn.measure %n sizes=[n<1:4>]
  nn.output %y names=["y"]
}
// CHECK: nn.slice uses a symbol before it is defined

// -----

nn.graph inputs=["x", "n"] (%x: !nn.tensor<f32[n<1:4>]>, %n: !nn.tensor<i64[1]>) {
  nn.measure %n sizes=[n<1:4>]
  nn.output %x names=["y"]
}
// CHECK: the symbol 'n' is defined twice

// -----

nn.graph inputs=["x"] (%x: !nn.tensor<f32[4]>) {
  %y = nn.loop %x step=i<0:9> (%old: !nn.tensor<f32[4]>) {
    nn.yield %old
  } : !nn.tensor<f32[4]>
  nn.output %y names=["y"]
}
// CHECK: a loop needs a count or a condition

// -----

nn.graph inputs=["x", "c"] (%x: !nn.tensor<f32[4]>, %c: !nn.tensor<bool[]>) {
  %y = nn.if %c () {
    nn.yield %x
  } () {
    nn.yield %c
  } : !nn.tensor<f32[4]>
  nn.output %y names=["y"]
}
// CHECK: a branch's values and the results differ in number, element type or rank
