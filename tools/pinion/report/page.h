// The fixed parts of the HTML pages. A page may load nothing, and its script reads only numbers.
#pragma once

namespace pinion::report {

constexpr const char* kPageHead = R"html(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --ink: #1c2128; --dim: #59636e; --paper: #fff; --rule: #d1d9e0;
        --tint: #f6f8fa; --blue: #2f6fb7; }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6edf3; --dim: #9aa5b1; --paper: #0d1117; --rule: #3d444d; --tint: #161b22;
          --blue: #6cb0f5; }
}
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
       max-width: 72rem; margin: 1.5rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h1 { font-size: 1.3rem; }
h2 { font-size: 1.05rem; margin: 1.5rem 0 .4rem; border-bottom: 1px solid var(--rule); }
h3 { font-size: 1rem; margin: 1rem 0 .2rem; }
p { margin: .2rem 0; white-space: pre-wrap; }
table { border-collapse: collapse; }
td, th { padding: .2rem 1rem .2rem 0; text-align: left; vertical-align: top; }
.name { white-space: nowrap; }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
th, .dim, figcaption { color: var(--dim); font-weight: normal; font-size: .9rem; }
.advice { background: var(--tint); border-left: 4px solid #e8963a; padding: .4rem .8rem;
          margin: .5rem 0; }
#pinned { display: grid; grid-template-columns: repeat(auto-fit, minmax(20rem, 1fr)); gap: 1rem; }
figure { margin: 0; display: grid; grid-template-columns: auto 1fr; gap: 0 .4rem; }
figcaption, .time { grid-column: 2; }
.axis { display: flex; justify-content: space-between; color: var(--dim); font-size: .8rem;
        white-space: nowrap; }
.bytes { flex-direction: column; text-align: right; }
svg { width: 100%; height: 7rem; background: var(--tint); fill: var(--blue); }
.curves { display: grid; grid-template-columns: repeat(auto-fill, minmax(22rem, 1fr)); gap: 1rem; }
.curves svg { height: 10rem; }
.curves tr > :first-child { display: none; }
.curves table { margin-left: auto; }
polyline { fill: none; stroke: var(--blue); stroke-width: 2; vector-effect: non-scaling-stroke; }
polyline.host { stroke: var(--dim); stroke-dasharray: 5 3; }
.most { opacity: .35; }
#flames { --from: 0; --span: 1; position: relative; height: calc(var(--rows) * 20px);
          overflow: hidden; }
#flames button { position: absolute; height: 19px; top: calc(var(--row) * 20px);
                 left: calc(max(0, (var(--x) - var(--from)) / var(--span)) * 100%);
                 right: calc(max(0, 1 - (var(--x) + var(--w) - var(--from)) / var(--span)) * 100%);
                 border: 0; padding: 0; text-indent: 3px; box-shadow: inset -1px 0 var(--paper);
                 font: 12px system-ui, sans-serif; color: #1c2128; text-align: left;
                 white-space: nowrap; overflow: hidden; text-overflow: ellipsis; cursor: pointer; }
.own { background: #f6b26b; }
.library { background: #d5dbe1; }
.call { background: #9cc7f0; }
</style>
)html";

constexpr const char* kPageScript = R"html(<script>
document.getElementById('flames')?.addEventListener('click', ({target, currentTarget}) => {
  currentTarget.style.setProperty('--from', target.style.getPropertyValue('--x') || 0);
  currentTarget.style.setProperty('--span', target.style.getPropertyValue('--w') || 1);
});
</script>
)html";

}  // namespace pinion::report
