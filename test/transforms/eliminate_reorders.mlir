// RUN: clathe-opt %s -p eliminate-reorders --split-input-file | filecheck %s

// An identity goes. The output keeps its name, and the source name passes on.
// CHECK-LABEL: inputs=["identity"
// CHECK-NEXT: nn.fused %x from ["neg", "copy"]
// CHECK-NOT: nn.reorder
// CHECK: nn.output %g names=["y"]
nn.graph inputs=["identity"] (%x: !nn.tensor<f32[1, 16, 8, 8], nhwc>) {
  %g = nn.fused %x from ["neg"] (%a: !nn.tensor<f32[1, 16, 8, 8], nhwc>) {
    %b = nn.map %a (%e: f32) {
      %n = arith.negf %e : f32
      nn.yield %n
    } : !nn.tensor<f32[1, 16, 8, 8], nhwc>
    nn.yield %b
  } : !nn.tensor<f32[1, 16, 8, 8], nhwc>
  %r = nn.reorder %g from ["copy"] : !nn.tensor<f32[1, 16, 8, 8], nhwc>
  nn.output %r names=["y"] layouts=["nhwc"]
}

// -----

// So does a reorder between layouts that are the same memory.
// CHECK-LABEL: inputs=["reinterpretation"
// CHECK-NEXT: nn.output %x
nn.graph inputs=["reinterpretation"] (%x: !nn.tensor<f32[2, 16, 1, 1], nchw>) {
  %r = nn.reorder %x : !nn.tensor<f32[2, 16, 1, 1], nhwc>
  nn.output %r names=["y"] layouts=["nhwc"]
}

// -----

// A true copy stays, and says why.
// CHECK-LABEL: inputs=["needed"
// CHECK-NEXT: nn.reorder %x reason="it copies an input, and an output needs this type"
nn.graph inputs=["needed"] (%x: !nn.tensor<f32[1, 16, 8, 8], nchw>) {
  %r = nn.reorder %x : !nn.tensor<f32[1, 16, 8, 8], nhwc>
  nn.output %r names=["y"] layouts=["nhwc"]
}

// -----

// A chain becomes one reorder, also across a cast that loses nothing.
// CHECK-LABEL: inputs=["chain"
// CHECK-NEXT: nn.reorder %x {{.*}} from ["first", "second"] : !nn.tensor<f16[1, 16, 8, 8], nhwc>
// CHECK-NEXT: nn.output
nn.graph inputs=["chain"] (%x: !nn.tensor<f16[1, 16, 8, 8], nchw>) {
  %wide = nn.reorder %x from ["first"] : !nn.tensor<f32[1, 16, 8, 8], nChw8c>
  %r = nn.reorder %wide from ["second"] : !nn.tensor<f16[1, 16, 8, 8], nhwc>
  nn.output %r names=["y"] layouts=["nhwc"]
}

// -----

// A cast that rounds stays.
// CHECK-LABEL: inputs=["lossy_chain"
// CHECK-NEXT: %narrow = nn.reorder %x reason="{{.*}}lossy cast
// CHECK-NEXT: %r = nn.reorder %narrow
nn.graph inputs=["lossy_chain"] (%x: !nn.tensor<f32[1, 16, 8, 8], nhwc>) {
  %narrow = nn.reorder %x : !nn.tensor<f16[1, 16, 8, 8], nhwc>
  %r = nn.reorder %narrow : !nn.tensor<f32[1, 16, 8, 8], nhwc>
  nn.output %r names=["y"] layouts=["nhwc"]
}

// -----

// Equal reorders of one value become one. Others stay apart.
// CHECK-LABEL: inputs=["siblings"
// CHECK-NEXT: %r = nn.reorder %x
// CHECK-NEXT: %other = nn.reorder %x
// CHECK-NEXT: nn.output %r, %r, %other names=["a", "b", "c"]
nn.graph inputs=["siblings"] (%x: !nn.tensor<f32[1, 16, 8, 8], nchw>) {
  %r = nn.reorder %x : !nn.tensor<f32[1, 16, 8, 8], nhwc>
  %same = nn.reorder %x : !nn.tensor<f32[1, 16, 8, 8], nhwc>
  %other = nn.reorder %x : !nn.tensor<f16[1, 16, 8, 8], nhwc>
  nn.output %r, %same, %other names=["a", "b", "c"] layouts=["nhwc", "nhwc", "nhwc"]
}

// -----

// A constant is packed instead, also below a view.
// CHECK-LABEL: inputs=["constant"
// CHECK-NEXT: nn.constant {{.*}} : !nn.tensor<f16[1, 16, 1, 8], nhwc>
// CHECK-NEXT: nn.broadcast {{.*}} : !nn.tensor<f16[1, 16, 8, 8], nhwc>
// CHECK-NEXT: nn.output
nn.graph inputs=["constant"] (%x: !nn.tensor<f32[]>) {
  %c = nn.constant data=f32[1, 16, 1, 8] splat 1.0 : !nn.tensor<f32[1, 16, 1, 8], nchw>
  %wide = nn.broadcast %c : !nn.tensor<f32[1, 16, 8, 8], nchw>
  %r = nn.reorder %wide : !nn.tensor<f16[1, 16, 8, 8], nhwc>
  nn.output %r names=["y"] layouts=["nhwc"]
}

// -----

// A constant that its type rounds stays rounded.
// CHECK-LABEL: inputs=["rounded_constant"
// CHECK-NEXT: nn.constant data=f16[1] [2048.0] : !nn.tensor<f32[1], a>
// CHECK-NEXT: nn.output
nn.graph inputs=["rounded_constant"] (%x: !nn.tensor<f32[]>) {
  %c = nn.constant data=f32[1] [2049.0] : !nn.tensor<f16[1], a>
  %r = nn.reorder %c : !nn.tensor<f32[1], a>
  nn.output %r names=["y"]
}

// -----

// The producer converts as it stores.
// CHECK-LABEL: inputs=["producer"
// CHECK-NEXT: %[[G:.*]] = nn.fused %x from ["neg", "copy"]
// CHECK: %[[R:.*]] = nn.reorder %b : !nn.tensor<f32[1, 16, 8, 8], nhwc>
// CHECK-NEXT: nn.yield %[[R]]
// CHECK-NEXT: } : !nn.tensor<f32[1, 16, 8, 8], nhwc>
// CHECK-NEXT: nn.output %[[G]] names=["y"]
nn.graph inputs=["producer"] (%x: !nn.tensor<f32[1, 16, 8, 8], nchw>) {
  %g = nn.fused %x from ["neg"] (%a: !nn.tensor<f32[1, 16, 8, 8], nchw>) {
    %b = nn.map %a (%e: f32) {
      %n = arith.negf %e : f32
      nn.yield %n
    } : !nn.tensor<f32[1, 16, 8, 8], nchw>
    nn.yield %b
  } : !nn.tensor<f32[1, 16, 8, 8], nchw>
  %r = nn.reorder %g from ["copy"] : !nn.tensor<f32[1, 16, 8, 8], nhwc>
  nn.output %r names=["y"] layouts=["nhwc"]
}

// -----

// If its result is also needed as it is, it writes both.
// CHECK-LABEL: inputs=["shared_producer"
// CHECK: } : !nn.tensor<f32[1, 16, 8, 8], nchw>, !nn.tensor<f32[1, 16, 8, 8], nhwc>
// CHECK-NEXT: nn.output
nn.graph inputs=["shared_producer"] (%x: !nn.tensor<f32[1, 16, 8, 8], nchw>) {
  %g = nn.fused %x from ["neg"] (%a: !nn.tensor<f32[1, 16, 8, 8], nchw>) {
    %b = nn.map %a (%e: f32) {
      %n = arith.negf %e : f32
      nn.yield %n
    } : !nn.tensor<f32[1, 16, 8, 8], nchw>
    nn.yield %b
  } : !nn.tensor<f32[1, 16, 8, 8], nchw>
  %r = nn.reorder %g : !nn.tensor<f32[1, 16, 8, 8], nhwc>
  nn.output %g, %r names=["y", "z"] layouts=["", "nhwc"]
}

// -----

// All users convert as they load.
// CHECK-LABEL: inputs=["users"
// CHECK-NEXT: %g = nn.fused %x from ["one", "copy"] (%{{.*}}: !nn.tensor<f32[1, 16, 8, 8], nchw>)
// CHECK-NEXT: nn.reorder {{.*}} : !nn.tensor<f32[1, 16, 8, 8], nhwc>
// CHECK: %h = nn.fused %x from ["two", "copy"]
nn.graph inputs=["users"] (%x: !nn.tensor<f32[1, 16, 8, 8], nchw>) {
  %r = nn.reorder %x from ["copy"] : !nn.tensor<f32[1, 16, 8, 8], nhwc>
  %g = nn.fused %r from ["one"] (%a: !nn.tensor<f32[1, 16, 8, 8], nhwc>) {
    %b = nn.map %a (%e: f32) {
      %n = arith.negf %e : f32
      nn.yield %n
    } : !nn.tensor<f32[1, 16, 8, 8], nhwc>
    nn.yield %b
  } : !nn.tensor<f32[1, 16, 8, 8], nhwc>
  %h = nn.fused %r from ["two"] (%a: !nn.tensor<f32[1, 16, 8, 8], nhwc>) {
    %b = nn.map %a (%e: f32) {
      %n = arith.negf %e : f32
      nn.yield %n
    } : !nn.tensor<f32[1, 16, 8, 8], nhwc>
    nn.yield %b
  } : !nn.tensor<f32[1, 16, 8, 8], nhwc>
  nn.output %g, %h names=["y", "z"] layouts=["nhwc", "nhwc"]
}

// -----

// If one user cannot, none does.
// CHECK-LABEL: inputs=["not_all_users"
// CHECK-NEXT: %r = nn.reorder %x reason=
// CHECK-NEXT: nn.fused %r
nn.graph inputs=["not_all_users"] (%x: !nn.tensor<f32[1, 16, 8, 8], nchw>) {
  %r = nn.reorder %x : !nn.tensor<f32[1, 16, 8, 8], nhwc>
  %g = nn.fused %r from ["one"] (%a: !nn.tensor<f32[1, 16, 8, 8], nhwc>) {
    %b = nn.map %a (%e: f32) {
      %n = arith.negf %e : f32
      nn.yield %n
    } : !nn.tensor<f32[1, 16, 8, 8], nhwc>
    nn.yield %b
  } : !nn.tensor<f32[1, 16, 8, 8], nhwc>
  nn.output %g, %r names=["y", "z"] layouts=["nhwc", "nhwc"]
}

// -----

// One strided copy is cheaper than three strided reads.
// CHECK-LABEL: inputs=["slower"
// CHECK-NEXT: %r = nn.reorder %x reason="it copies an input, and its users would lose more
nn.graph inputs=["slower"] (%x: !nn.tensor<f32[8, 64, 64, 64], nchw>) {
  %r = nn.reorder %x : !nn.tensor<f32[8, 64, 64, 64], nhwc>
  %f = nn.fused %r from ["one"] (%a: !nn.tensor<f32[8, 64, 64, 64], nhwc>) {
    %b = nn.map %a (%e: f32) {
      %n = arith.negf %e : f32
      nn.yield %n
    } : !nn.tensor<f32[8, 64, 64, 64], nhwc>
    nn.yield %b
  } : !nn.tensor<f32[8, 64, 64, 64], nhwc>
  %g = nn.fused %r from ["two"] (%a: !nn.tensor<f32[8, 64, 64, 64], nhwc>) {
    %b = nn.map %a (%e: f32) {
      %n = arith.negf %e : f32
      nn.yield %n
    } : !nn.tensor<f32[8, 64, 64, 64], nhwc>
    nn.yield %b
  } : !nn.tensor<f32[8, 64, 64, 64], nhwc>
  %h = nn.fused %r from ["three"] (%a: !nn.tensor<f32[8, 64, 64, 64], nhwc>) {
    %b = nn.map %a (%e: f32) {
      %n = arith.negf %e : f32
      nn.yield %n
    } : !nn.tensor<f32[8, 64, 64, 64], nhwc>
    nn.yield %b
  } : !nn.tensor<f32[8, 64, 64, 64], nhwc>
  nn.output %f, %g, %h names=["f", "g", "h"] layouts=["nhwc", "nhwc", "nhwc"]
}

// -----

// The producer is found above a reshape and a transpose.
// CHECK-LABEL: inputs=["views_above"
// CHECK: nn.yield %n
// CHECK: nn.reorder {{.*}} : !nn.tensor<f32[1, 16, 8, 8], nhwc>
// CHECK-NEXT: nn.yield
// CHECK: nn.reshape {{.*}} : !nn.tensor<f32[1, 16, 64], acb>
// CHECK-NEXT: nn.transpose {{.*}} : !nn.tensor<f32[1, 64, 16], abc>
// CHECK-NEXT: nn.output
nn.graph inputs=["views_above"] (%x: !nn.tensor<f32[1, 16, 8, 8], nchw>) {
  %g = nn.fused %x from ["neg"] (%a: !nn.tensor<f32[1, 16, 8, 8], nchw>) {
    %b = nn.map %a (%e: f32) {
      %n = arith.negf %e : f32
      nn.yield %n
    } : !nn.tensor<f32[1, 16, 8, 8], nchw>
    nn.yield %b
  } : !nn.tensor<f32[1, 16, 8, 8], nchw>
  %flat = nn.reshape %g : !nn.tensor<f32[1, 16, 64], abc>
  %tokens = nn.transpose %flat permutation=[0, 2, 1] : !nn.tensor<f32[1, 64, 16], acb>
  %r = nn.reorder %tokens : !nn.tensor<f32[1, 64, 16], abc>
  nn.output %r names=["y"]
}

// -----

// Users are found below views.
// CHECK-LABEL: inputs=["views_below"
// CHECK-NEXT: %flat = nn.reshape %x : !nn.tensor<f32[1, 16, 64], abc>
// CHECK-NEXT: nn.fused %flat
// CHECK-NEXT: nn.reorder
nn.graph inputs=["views_below"] (%x: !nn.tensor<f32[1, 16, 8, 8], nchw>) {
  %r = nn.reorder %x : !nn.tensor<f32[1, 16, 8, 8], nhwc>
  %flat = nn.reshape %r : !nn.tensor<f32[1, 16, 64], acb>
  %g = nn.fused %flat from ["neg"] (%a: !nn.tensor<f32[1, 16, 64], acb>) {
    %b = nn.map %a (%e: f32) {
      %n = arith.negf %e : f32
      nn.yield %n
    } : !nn.tensor<f32[1, 16, 64], acb>
    nn.yield %b
  } : !nn.tensor<f32[1, 16, 64], acb>
  nn.output %g names=["y"] layouts=["acb"]
}

// -----

// Reorders that undo each other across a transpose both go.
// CHECK-LABEL: inputs=["views_between"
// CHECK-NEXT: nn.transpose %x {{.*}} : !nn.tensor<f32[8, 4], ba>
// CHECK-NEXT: nn.output
nn.graph inputs=["views_between"] (%x: !nn.tensor<f32[4, 8], ab>) {
  %r = nn.reorder %x : !nn.tensor<f32[4, 8], ba>
  %t = nn.transpose %r permutation=[1, 0] : !nn.tensor<f32[8, 4], ab>
  %s = nn.reorder %t : !nn.tensor<f32[8, 4], ba>
  nn.output %s names=["y"] layouts=["ba"]
}

// -----

// No rule looks through a reshape that the layout does not compose with.
// CHECK-LABEL: inputs=["views_do_not_compose"
// CHECK-NEXT: nn.reorder %x reason="it copies an input, and an nn.reshape needs this type"
nn.graph inputs=["views_do_not_compose"] (%x: !nn.tensor<f32[3, 4], ba>) {
  %r = nn.reorder %x : !nn.tensor<f32[3, 4], ab>
  %other = nn.reshape %r : !nn.tensor<f32[4, 3], ab>
  %g = nn.fused %other from ["neg"] (%a: !nn.tensor<f32[4, 3], ab>) {
    %b = nn.map %a (%e: f32) {
      %n = arith.negf %e : f32
      nn.yield %n
    } : !nn.tensor<f32[4, 3], ab>
    nn.yield %b
  } : !nn.tensor<f32[4, 3], ab>
  nn.output %g names=["y"]
}

// -----

// Nor through a pin.
// CHECK-LABEL: inputs=["pin"
// CHECK: %held = nn.pin %g : !nn.tensor<f32[1, 16, 8, 8], nchw>
// CHECK-NEXT: nn.reorder %held reason="it copies a pinned value
nn.graph inputs=["pin"] (%x: !nn.tensor<f32[1, 16, 8, 8], nchw>) {
  %g = nn.fused %x from ["neg"] (%a: !nn.tensor<f32[1, 16, 8, 8], nchw>) {
    %b = nn.map %a (%e: f32) {
      %n = arith.negf %e : f32
      nn.yield %n
    } : !nn.tensor<f32[1, 16, 8, 8], nchw>
    nn.yield %b
  } : !nn.tensor<f32[1, 16, 8, 8], nchw>
  %held = nn.pin %g : !nn.tensor<f32[1, 16, 8, 8], nchw>
  %r = nn.reorder %held : !nn.tensor<f32[1, 16, 8, 8], nhwc>
  nn.output %r names=["y"] layouts=["nhwc"]
}

// -----

// With layouts switched off, nothing is absorbed.
// CHECK-LABEL: inputs=["disabled"
// CHECK: nn.reorder %g reason="layout choice is switched off"
builtin.module attributes {nn.disable = #nn.texts<["layouts"]>} {
  nn.graph inputs=["disabled"] (%x: !nn.tensor<f32[1, 16, 8, 8], nchw>) {
    %g = nn.fused %x from ["neg"] (%a: !nn.tensor<f32[1, 16, 8, 8], nchw>) {
      %b = nn.map %a (%e: f32) {
        %n = arith.negf %e : f32
        nn.yield %n
      } : !nn.tensor<f32[1, 16, 8, 8], nchw>
      nn.yield %b
    } : !nn.tensor<f32[1, 16, 8, 8], nchw>
    %r = nn.reorder %g : !nn.tensor<f32[1, 16, 8, 8], nhwc>
    nn.output %r names=["y"] layouts=["nhwc"]
  }
}
