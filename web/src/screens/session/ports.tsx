// Links to the servers that a job says it has started.

import { ExternalLink } from "lucide-preact";
import { useRef } from "preact/hooks";
import { OutsideLink } from "@/ui/controls.tsx";
import { plainOutput } from "@/ui/format.ts";
import { useJobText } from "./job.ts";

const MAX_PORTS = 4;
const LOCAL_ADDRESS = /\b(?:localhost|127\.0\.0\.1|0\.0\.0\.0):(\d{2,5})\b(?=[^\d])|\[::1?\]:(\d{2,5})\b(?=[^\d])/g;

type Props = { sessionId: string; jobId: string };

export function Ports({ sessionId, jobId }: Props) {
  const ports = useRef(new Set<number>()).current; // the line that named one may scroll away
  const output = useJobText(sessionId, jobId);
  for (const found of plainOutput(output).matchAll(LOCAL_ADDRESS)) {
    const port = Number(found[1] ?? found[2]);
    if (ports.size < MAX_PORTS && port < 2 ** 16) ports.add(port);
  }
  return (
    <>
      {[...ports].map((port) => (
        <OutsideLink key={port} class="button" href={`http://localhost:${port}/`}>
          <ExternalLink />Port {port}
        </OutsideLink>
      ))}
    </>
  );
}
