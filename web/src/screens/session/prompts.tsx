// What a session needs a person for: approvals, plans, questions, secrets and links. The host words each one.

import { useEffect, useId, useRef, useState } from "preact/hooks";
import { Body } from "@/content/body.tsx";
import { call, type Input, newId } from "@/host/connection.ts";
import { access, isOwner, mayDrive, MODES } from "@/host/gateway.ts";
import type { LinkRequest, Mode, PromptChoice, PromptItem } from "@/protocol.ts";
import { draft } from "@/store/drafts.ts";
import type { SessionView } from "@/store/view.ts";
import { Button, Form, Prose, Select, TextField } from "@/ui/controls.tsx";
import { printable } from "@/ui/format.ts";
import { useQuery } from "@/ui/hooks.ts";

const SETTLE_MS = 400; // a card that appears under a moving finger must not take its tap

type Props = { prompt: PromptItem };

const typedFor = ({ interaction }: PromptItem) => draft<string[]>(`prompt.${interaction.id}`, []);

async function answer(prompt: PromptItem, given: Input<"interaction.answer">["answer"]): Promise<void> {
  await call("interaction.answer", { interactionId: prompt.interaction.id, answer: given });
  typedFor(prompt).value = [];
}

function Decline({ prompt, label = "Decline" }: Props & { label?: string }) {
  return <Button onPress={() => answer(prompt, { allow: false })}>{label}</Button>;
}

function Approval({ prompt }: Props) {
  const { kind, isConfined } = prompt.interaction;
  const typed = typedFor(prompt);
  const message = typed.value[0] ?? "";
  const needsFull = kind === "approval" && !isConfined && !isOwner();
  const isOffered = ({ answer }: PromptChoice) =>
    !answer.allow ||
    (!needsFull && (answer.scope !== "project" || isOwner()) && (kind !== "plan" || mayDrive(answer.mode)));
  return (
    <Form onSubmit={() => message.trim() && answer(prompt, { allow: false, message })}>
      {needsFull && (
        <p class="note" data-tone="warning">
          <Prose
            text={`Allowing this needs full access, and this device has ${access()}. Allow it on the host's machine, or pair with \`moorage pair --access full\`.`}
          />
        </p>
      )}
      <div class="actions">
        {prompt.choices.filter(isOffered).map((choice, at) => (
          <Button
            key={choice.name}
            class={at === 0 && choice.answer.allow ? "primary" : ""}
            onPress={() => answer(prompt, choice.answer.allow ? choice.answer : { ...choice.answer, message })}
          >
            {choice.label}
          </Button>
        ))}
        <input
          aria-label={prompt.placeholder}
          placeholder={prompt.placeholder}
          enterkeyhint="send"
          value={message}
          onInput={(event) => typed.value = [event.currentTarget.value]}
        />
      </div>
    </Form>
  );
}

function Questions({ prompt }: Props) {
  const id = useId();
  const { questions } = prompt.interaction;
  const typed = typedFor(prompt);
  const answers = questions.map((_, at) => typed.value[at] ?? "");
  const [ownAt, setOwnAt] = useState(-1); // so that typing an option's first word does not empty the field
  return (
    <Form onSubmit={() => answer(prompt, { allow: true, answers })}>
      {questions.map(({ question, options }, at) => {
        const isChosen = options.includes(answers[at]!) && ownAt !== at;
        const hint = options.length ? "Or your own answer" : "Your answer";
        const set = (text: string, ownAt: number) => {
          typed.value = answers.with(at, text);
          setOwnAt(ownAt);
        };
        return (
          <fieldset key={at}>
            <legend>{question}</legend>
            {options.map((option) => (
              <label key={option} class="option">
                <input
                  type="radio"
                  name={`${id}-${at}`}
                  checked={isChosen && answers[at] === option}
                  onChange={() => set(option, -1)}
                />
                {option}
              </label>
            ))}
            <input
              aria-label={hint}
              placeholder={hint}
              required={!isChosen}
              value={isChosen ? "" : answers[at]}
              onInput={(event) => set(event.currentTarget.value, at)}
            />
          </fieldset>
        );
      })}
      <div class="actions">
        <button type="submit" class="primary">Answer</button>
        <Decline prompt={prompt} label="Skip" />
      </div>
    </Form>
  );
}

/** A secret is the one thing typed that is never kept as a draft. */
function Secret({ prompt }: Props) {
  const [typed, setTyped] = useState("");
  const pasted = useRef(""); // a password field drops the line breaks of a key file
  const value = () => pasted.current.replace(/[\r\n]/g, "") === typed ? pasted.current : typed;
  return (
    <Form onSubmit={() => call("secret.provide", { interactionId: prompt.interaction.id, value: value() })}>
      <div onPaste={(event) => pasted.current = event.clipboardData?.getData("text") ?? ""}>
        <TextField
          label={prompt.interaction.title}
          type="password"
          placeholder={prompt.placeholder}
          value={typed}
          onInput={setTyped}
          required
        />
      </div>
      <div class="actions">
        <button type="submit" class="primary">Give it</button>
        <Decline prompt={prompt} />
      </div>
    </Form>
  );
}

function Link({ prompt, wanted }: Props & { wanted: LinkRequest }) {
  const typed = typedFor(prompt);
  const [code, setCode] = useState("");
  const [mode, setMode] = useState<Mode>(wanted.access);
  const listed = useQuery(() => call("link.list", {}), []);
  const links = listed.value?.links ?? [];
  const known = links.filter(({ id, direction }) => direction === "out" && (wanted.machine ?? id) === id);
  const address = typed.value[0] ?? wanted.url ?? (wanted.machine && known[0]?.addresses.join(" ")) ?? "";
  const send = (fields: Omit<Input<"link.answer">, "interactionId">) =>
    call("link.answer", { interactionId: prompt.interaction.id, attemptId: newId(), ...fields });
  if (!isOwner()) {
    return (
      <div class="actions">
        <p class="note">Linking needs full access. This device has {access()}.</p>
        <Decline prompt={prompt} />
      </div>
    );
  }
  return (
    <Form onSubmit={() => send({ choice: "link", addresses: address.trim().split(/\s+/), code, mode })}>
      <TextField
        label="Address"
        placeholder="https://box:7420"
        value={address}
        onInput={(text) => typed.value = [text]}
        required
        isCode
      />
      <Select
        label="Highest mode there"
        value={mode}
        options={MODES.map((each) => [each, each])}
        onChange={(mode) => setMode(mode as Mode)}
      />
      <TextField
        label="Pairing code"
        type="password"
        hint="The agent never sees it."
        value={code}
        onInput={setCode}
        required
      />
      <div class="actions">
        <button type="submit" class="primary">Link</button>
        {known.map(({ id, label, access }) => (
          <Button
            key={id}
            onPress={() => send({ choice: "existing", machine: id })}
          >
            Use {label} ({access})
          </Button>
        ))}
        <Decline prompt={prompt} />
      </div>
    </Form>
  );
}

function Controls({ prompt }: Props) {
  if (prompt.input === "answers") return <Questions prompt={prompt} />;
  if (prompt.input === "secret") return <Secret prompt={prompt} />;
  return prompt.interaction.link
    ? <Link prompt={prompt} wanted={prompt.interaction.link} />
    : <Approval prompt={prompt} />;
}

function Prompt({ prompt, mode }: Props & { mode: Mode }) {
  const [isSettled, setSettled] = useState(false);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(true), SETTLE_MS);
    return () => clearTimeout(timer);
  }, []);
  return (
    <div class={`prompt stack ${isSettled ? "" : "settling"}`} role="group" aria-label={prompt.heading} tabindex={-1}>
      <strong>{printable(prompt.heading)}</strong>
      {prompt.body && (
        <div class="subject" tabindex={0}>
          <Body text={prompt.body} format={prompt.format} />
        </div>
      )}
      {prompt.notes.length > 0 && (
        <p class="note">
          <Prose text={printable(prompt.notes.join(" "))} />
        </p>
      )}
      {mayDrive(mode) ? <Controls prompt={prompt} /> : (
        <p class="note">
          This session is in {mode} mode, and this device has {access()} access, so it cannot answer.
        </p>
      )}
    </div>
  );
}

export function Prompts({ view }: { view: SessionView }) {
  const mode = view.status.value?.settings.mode ?? "full";
  return (
    <div class="prompts" aria-live="polite">
      {view.prompts.value.map((prompt) => <Prompt key={prompt.id} prompt={prompt} mode={mode} />)}
    </div>
  );
}
