"""Traces with times chosen by the test, in ONNX Runtime's spelling and in Strobe's."""

import json

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def event(category, name, ts, dur, tid=7, **args):
    pid = -1 if tid == -1 else 7
    head = {"cat": category, "pid": pid, "tid": tid, "dur": dur, "ts": ts, "ph": "X"}
    return head | {"name": name, "args": args}


def node(name, op, ts, dur, provider=CPU, shape=(1, 8), **args):
    shapes = [{"float": list(shape)}]
    args = {"input_type_shape": shapes, "output_type_shape": shapes} | args
    return event("Node", f"{name}_kernel_time", ts, dur, op_name=op, provider=provider, **args)


def model_run(ts, dur, tid=7):
    return event("Session", "model_run", ts, dur, tid)


def session_of(runs, **details):
    """A profile in which each run is a list of (name, op, microseconds), with 1 us after each."""
    events, now = [event("Session", "session_initialization", 0, 50)], 100
    for nodes in runs:
        began = now
        for name, op, dur in nodes:
            events.append(node(name, op, now, round(dur), **details))
            now += round(dur) + 1
        events.append(model_run(began, now - began))
        now += 10
    return events


def as_ort_writes(events):
    """With its odd spacing, and with nothing escaped, as before version 1.31."""

    def arg(value):
        text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
        return text if text[:1] in ("{", "[") else f'"{text}"'

    lines = [
        '{{"cat" : "{cat}","pid" :{pid},"tid" :{tid},"dur" :{dur},"ts" :{ts},"ph" : "X",'.format(
            **e
        )
        + f'"name" :"{e["name"]}","args" : {{'
        + ",".join(f'"{key}" : {arg(value)}' for key, value in e["args"].items())
        + "}}"
        for e in events
    ]
    return "[\n" + ",\n".join(lines) + "\n]\n"


def save_ort(path, events):
    path.write_bytes(as_ort_writes(events).encode())
    return path


def step(name, nodes, run, ts, dur, index=0, op="Add", tid=7, **args):
    args = {"kind": "step", "stage": 0, "step": index, "step_name": name} | args
    return event("Kernel", name, ts, dur, tid, run=run, op_name=op, nodes=nodes, **args)


def strobe_run(number, ts, dur):
    return event("Run", "run", ts, dur, run=number)


def save_strobe(path, events, **header):
    header = {"format": 1, "device": {"kind": "cpu", "name": "avx2"}, "timing": "host"} | header
    path.write_text(json.dumps({"metadata": {"strobe": header}, "traceEvents": events}))
    return path


class Program:
    """A trace of format 2, made run by run. Each model is a session."""

    def __init__(self):
        self.events, self.now, self._sessions = [], 0, {}

    def session(self, name, **facts):
        number = self._sessions.setdefault(name, [len(self._sessions) + 1, 1])[0]
        facts = {"model": {"name": name}, "model_hash": name, "timing": "host"} | facts
        note = {"ph": "i", "name": "strobe_session", "args": {"session": number} | facts}
        self.events.append(note)

    def run(self, model, inputs, steps, host=0, tid=7):
        """Each step is a name, its microseconds, and perhaps more args. No run is the first."""
        if model not in self._sessions:
            self.session(model)
        self._sessions[model][1] += 1
        (session, number), began = self._sessions[model], self.now
        for index, (name, us, *more) in enumerate(steps):
            args = {"session": session, "tid": tid} | (more[0] if more else {})
            nodes = args.pop("nodes", [name])
            self.events.append(step(f"map {name}", nodes, number, self.now, us, index, **args))
            self.now += us
        self.now += host
        args = {"session": session, "run": number, "inputs": inputs}
        self.events.append(event("Run", "run", began, self.now - began, tid, **args))

    def save(self, path):
        end = {"ph": "i", "name": "strobe_end", "ts": self.now}
        whole = {"metadata": {"strobe": {"format": 2}}, "traceEvents": [*self.events, end]}
        path.write_text(json.dumps(whole))
        return path
