// A report's steps: their colours, and the selection that links the views.

const steps = data.steps;
const hasModels = data.sessions.length > 1;
const modelOf = (row) => data.sessions[row.session].model;

async function unpack(text) {
  const packed = atob(text),
    bytes = new Uint8Array(packed.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = packed.charCodeAt(at);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).arrayBuffer();
}

const MOVES = "Transpose Reshape Shape Concat Split Slice Gather Scatter Reorder Memcpy Cast Pad"
  .concat(" Expand Squeeze Unsqueeze Tile Flatten Space Identity")
  .split(" ");
// The first that matches gives a step its colour. For movement, all its operators must.
const FAMILIES = [
  ["convolution", /Conv/],
  ["product", /MatMul|Gemm|Attention|Einsum|LSTM|GRU|RNN/],
  ["reduction", /Reduce|Norm|Softmax|Pool|ArgM|TopK|CumSum/],
  ["other", /^\(|^(If|Loop|Scan)$/],
  ["movement", new RegExp(MOVES.join("|"))],
  ["elementwise", /./],
];
steps.forEach((step, index) => {
  step.index = index;
  step.chief = data.chiefs[index];
  const operators = step.op_name.split("+");
  const family = FAMILIES.find(([name, pattern]) =>
    name === "movement" ? operators.every((op) => pattern.test(op)) : pattern.test(step.op_name),
  );
  step.family = data.fell_back[index] ? "fallback" : (family?.[0] ?? "other");
});

const selection = { steps: null, source: null };
const isFaded = (index) => selection.steps !== null && !selection.steps.has(index);

function select(indices, label, source) {
  selection.steps = indices && new Set(indices);
  selection.source = source;
  selection.label = label;
  redraw();
}
addView(() => {
  const chosen = [...(selection.steps ?? [])];
  const us = sum(chosen, (index) => steps[index].per_run_us);
  byId("selection").hidden = !selection.steps;
  byId("selection").firstChild.textContent =
    `${selection.label}: ${plural(chosen.length, "step")}, ${duration(us)} a run`;
});
const selectStep = (step, source) => select([step.index], step.chief, source);
byId("selection").lastChild.onclick = () => select(null);
addEventListener("keydown", (event) => event.key === "Escape" && select(null));

function describeStep(step) {
  const [flops, bytes] = [rate(step.flops, step.median_us), rate(step.bytes, step.median_us)];
  const others = step.nodes.filter((node) => node !== step.chief);
  const more = others.length > 6 ? ` and ${others.length - 6} more` : "";
  return [
    step.chief + (step.guessed ? " (a guess)" : ""),
    [hasModels && modelOf(step), step.op_name, step.type, step.shape, step.provider]
      .filter(Boolean)
      .join(" · "),
    `median ${duration(step.median_us)}, ${percent(step.share)} of all steps`,
    [
      flops && `${threeDigits(flops)} GFLOP/s`,
      bytes && `${threeDigits(bytes)} GB/s`,
      step.bound && `${percent(step.roofline_share)} of the ${step.bound} ceiling`,
    ]
      .filter(Boolean)
      .join(" · "),
    others.length > 0 && `with ${others.slice(0, 6).join(", ")}${more}`,
  ];
}
