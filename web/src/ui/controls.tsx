// The small parts that every screen is made of.

import { Check, CircleAlert, Copy, type LucideIcon } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useId, useState } from "preact/hooks";
import { report } from "./dialogs.tsx";
import { messageOf } from "./format.ts";
import type { Query } from "./hooks.ts";

type Parent = { children?: ComponentChildren };

type ButtonProps = Parent & {
  /** While its promise is pending the button takes no second press. If that fails, the user is told. */
  onPress(event: MouseEvent): unknown;
  icon?: LucideIcon;
  /** The name of a button that shows no text, or not enough. */
  label?: string;
  class?: string;
  disabled?: boolean;
  isPressed?: boolean;
};

export function Button({ onPress, icon: Icon, label, children, disabled, isPressed, class: kind = "" }: ButtonProps) {
  const [isBusy, setBusy] = useState(false);
  async function onClick(event: MouseEvent) {
    if (isBusy) return;
    setBusy(true);
    await report(() => onPress(event));
    setBusy(false);
  }
  return (
    <button
      type="button"
      class={`${kind} ${children === undefined ? "icon" : ""}`}
      aria-label={label}
      title={label}
      aria-busy={isBusy || undefined}
      aria-pressed={isPressed}
      disabled={disabled}
      onClick={onClick}
    >
      {Icon && <Icon />}
      {children}
    </button>
  );
}

/** A form that shows its own failure, and keeps what was typed. */
export function Form({ onSubmit, children, label }: Parent & { onSubmit(): unknown; label?: string }) {
  const [state, setState] = useState<{ isBusy?: boolean; problem?: unknown }>({});
  async function submit(event: Event) {
    event.preventDefault();
    if (state.isBusy) return;
    setState({ isBusy: true });
    try {
      await onSubmit();
      setState({});
    } catch (problem) {
      setState({ problem });
    }
  }
  return (
    <form class="stack" aria-label={label} aria-busy={state.isBusy} onSubmit={submit}>
      {children}
      {state.problem !== undefined && <Problem error={state.problem} />}
    </form>
  );
}

export async function copyText(text: string): Promise<void> {
  if (!navigator.clipboard) throw new Error("This browser lets a page copy only over HTTPS or on localhost.");
  await navigator.clipboard.writeText(text);
}

export function CopyButton({ text, label }: { text: string; label: string }) {
  const [isCopied, setCopied] = useState(false);
  async function copy() {
    await copyText(text);
    setCopied(true);
    setTimeout(() => setCopied(false), 1500);
  }
  return <Button class="quiet" icon={isCopied ? Check : Copy} label={isCopied ? "Copied" : label} onPress={copy} />;
}

type TextFieldProps = {
  label: string;
  value: string;
  onInput(value: string): void;
  hint?: string;
  placeholder?: string;
  type?: "text" | "password" | "time" | "number";
  rows?: number;
  required?: boolean;
  isCode?: boolean;
};

export function TextField({ label, onInput, hint, type = "text", rows, isCode, ...rest }: TextFieldProps) {
  const id = useId();
  const shared = {
    ...rest,
    id,
    autocomplete: "off",
    "aria-describedby": hint && `${id}-hint`,
    onInput: (event: Event) => onInput((event.target as HTMLInputElement).value),
    ...(isCode && { class: "code", spellcheck: false, autocapitalize: "off" as const }),
  };
  return (
    <div class="field">
      <label for={id}>{label}</label>
      {rows ? <textarea rows={rows} {...shared} /> : <input type={type as "text"} step="any" {...shared} />}
      {hint && (
        <small id={`${id}-hint`}>
          <Prose text={hint} />
        </small>
      )}
    </div>
  );
}

type OptionsProps<Value> = {
  label: string;
  value: Value;
  options: readonly (readonly [value: Value, label: string])[];
  onChange(value: Value): void;
};

export function Select<Value extends string>({ label, value, options, onChange }: OptionsProps<Value>) {
  const id = useId();
  return (
    <div class="field">
      <label for={id}>{label}</label>
      <select id={id} value={value} onChange={(event) => onChange(event.currentTarget.value as Value)}>
        {options.map(([value, label]) => <option key={value} value={value}>{label}</option>)}
      </select>
    </div>
  );
}

export function Segments<Value>({ label, value, options, onChange }: OptionsProps<Value>) {
  return (
    <div class="segments" role="group" aria-label={label}>
      {options.map(([option, label]) => (
        <Button
          key={label}
          isPressed={option === value}
          onPress={() => onChange(option)}
        >
          {label}
        </Button>
      ))}
    </div>
  );
}

export function Switch(props: Parent & { isOn: boolean; onChange(isOn: boolean): void; disabled?: boolean }) {
  return (
    <label class="switch">
      <input
        type="checkbox"
        role="switch"
        checked={props.isOn}
        disabled={props.disabled}
        onChange={(event) => props.onChange(event.currentTarget.checked)}
      />
      {props.children}
    </label>
  );
}

/** The host's sentences, which put commands in backticks. */
export function Prose({ text }: { text: string }) {
  return <>{text.split(/`([^`\n]+)`/).map((part, index) => index % 2 ? <code key={index}>{part}</code> : part)}</>;
}

export function Problem({ error, retry }: { error: unknown; retry?: () => unknown }) {
  return (
    <div class="problem" role="alert">
      <CircleAlert />
      <p>
        <Prose text={messageOf(error)} />
      </p>
      {retry && <Button onPress={retry}>Try again</Button>}
    </div>
  );
}

export function Empty({ icon: Icon, title, children }: Parent & { icon: LucideIcon; title: string }) {
  return (
    <div class="empty">
      <Icon />
      <strong>{title}</strong>
      {children}
    </div>
  );
}

export function Loading() {
  return (
    <div class="loading" role="status" aria-label="Loading">
      <i />
      <i />
      <i />
    </div>
  );
}

export function Loaded<Value>({ query, children }: { query: Query<Value>; children(value: Value): ComponentChildren }) {
  if (query.problem) return <Problem error={query.problem} retry={query.reload} />;
  return query.value === undefined ? <Loading /> : <>{children(query.value)}</>;
}

export function Page({ title, actions, children }: Parent & { title: string; actions?: ComponentChildren }) {
  return (
    <div class="page">
      <header>
        <h1>{title}</h1>
        {actions}
      </header>
      {children}
    </div>
  );
}

export function Card({ title, actions, children }: Parent & { title: string; actions?: ComponentChildren }) {
  return (
    <section class="card">
      <header>
        <h2>{title}</h2>
        {actions}
      </header>
      {children}
    </section>
  );
}

export function OutsideLink({ href, children, class: kind }: Parent & { href: string; class?: string }) {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return <>{children}</>;
  return <a class={kind} href={href} title={href} target="_blank" rel="noopener noreferrer">{children}</a>;
}
