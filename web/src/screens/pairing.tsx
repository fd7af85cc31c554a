import { useState } from "preact/hooks";
import { pair } from "@/host/gateway.ts";
import { Form, Problem, Prose, TextField } from "@/ui/controls.tsx";

export function PairingPage({ problem }: { problem: string }) {
  const [code, setCode] = useState("");
  return (
    <main class="welcome">
      <img src="/static/icon.svg" alt="" width={48} height={48} />
      <h1>Pair this device</h1>
      <p>
        <Prose text="Run `moorage pair` on the machine that runs Moorage. Then scan its QR code, or type its code here." />
      </p>
      {problem && !code && <Problem error={problem} />}
      <Form onSubmit={() => pair(code).then(() => location.reload())}>
        <TextField
          label="Pairing code"
          placeholder="XXXX-XXXX-XXXX-XXXX-XXXX"
          value={code}
          onInput={setCode}
          required
          isCode
        />
        <button type="submit" class="primary">Pair</button>
      </Form>
    </main>
  );
}
