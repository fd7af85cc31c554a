// What is drawn over the page: dialogs, pickers, menus and toasts. Any code opens one by calling a function.

import { signal } from "@preact/signals";
import { Check, type LucideIcon, Search, X } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { Button, Prose } from "./controls.tsx";
import { bestMatches, messageOf } from "./format.ts";
import { isNarrow, isTouch } from "./hooks.ts";

const TOAST_MS = 6000;
const ERROR_TOAST_MS = 15_000;
const MAX_TOASTS = 3;
const MAX_SHOWN_CHOICES = 100;
const SEARCHABLE_FROM = 9;

type Close<Value> = (value?: Value) => void;
type Options = { kind?: string; anchor?: EventTarget | null };
type Open = Options & { id: number; title: string; body: ComponentChildren; close: Close<never> };
type Toast = { text: string; tone: string; action?: { label: string; run(): unknown } };

const dialogs = signal<Open[]>([]);
const toasts = signal<Toast[]>([]);
let nextId = 0;

export function toast(text: string, tone = "info", action?: Toast["action"]): void {
  const made = { text, tone, action };
  toasts.value = [...toasts.value.filter((other) => other.text !== text), made].slice(-MAX_TOASTS);
  setTimeout(() => dismiss(made), tone === "bad" || action ? ERROR_TOAST_MS : TOAST_MS);
}

const dismiss = (gone: Toast) => toasts.value = toasts.value.filter((other) => other !== gone);

/** Does something that the user asked for, and tells them if it fails. */
export async function report(work: () => unknown): Promise<void> {
  try {
    await work();
  } catch (error) {
    toast(messageOf(error), "bad");
  }
}

/** Resolves with what the body passes to `close`, or with nothing if the user leaves. */
export function showDialog<Value = void>(
  title: string,
  body: (close: Close<Value>) => ComponentChildren,
  options: Options = {},
): Promise<Value | undefined> {
  return new Promise((resolve) => {
    const id = nextId++;
    const close: Close<Value> = (value) => {
      (document.getElementById(`dialog-${id}`) as HTMLDialogElement | null)?.close(); // this gives the focus back
      dialogs.value = dialogs.value.filter((open) => open.id !== id);
      resolve(value);
    };
    dialogs.value = [...dialogs.value, { ...options, id, title, body: body(close), close }];
  });
}

export async function confirm(
  title: string,
  about: ComponentChildren,
  verb: string,
  look = "danger",
): Promise<boolean> {
  return await showDialog<boolean>(title, (close) => (
    <div class="stack">
      {typeof about === "string" ? <p>{about}</p> : about}
      <div class="actions end">
        <Button onPress={() => close()}>Cancel</Button>
        <Button class={look} onPress={() => close(true)}>{verb}</Button>
      </div>
    </div>
  )) ?? false;
}

export type Choice<Value> = { value: Value; label: string; detail?: string; icon?: LucideIcon; isCurrent?: boolean };
export type Action = Omit<Choice<never>, "value"> & { run(): unknown };

type ChooseOptions<Value> = Options & {
  about?: string;
  placeholder?: string;
  /** Makes a further choice of the text in the search box. */
  typed?(text: string): Choice<Value> | undefined;
};

export function choose<Value>(title: string, choices: readonly Choice<Value>[], options: ChooseOptions<Value> = {}) {
  const body = (close: Close<Value>) => <Chooser {...options} title={title} choices={choices} close={close} />;
  return showDialog(title, body, { ...options, kind: `chooser ${options.kind ?? ""}` });
}

export async function showMenu(title: string, actions: readonly Action[], anchor?: EventTarget | null): Promise<void> {
  const choices = actions.map((action) => ({ ...action, value: action }));
  await (await choose(title, choices, { anchor, kind: "menu" }))?.run();
}

function Chooser<Value>(
  { title, choices, close, about, typed, placeholder, kind }: ChooseOptions<Value> & {
    title: string;
    choices: readonly Choice<Value>[];
    close: Close<Value>;
  },
) {
  const id = useId();
  const [query, setQuery] = useState("");
  const [active, setActive] = useState(Math.max(0, choices.findIndex((choice) => choice.isCurrent)));
  const own = query.trim() ? typed?.(query.trim()) : undefined;
  const matches = bestMatches(choices, query, (choice) => `${choice.detail ?? ""}/${choice.label}`, MAX_SHOWN_CHOICES);
  const shown = own ? [...matches, own] : matches;
  const hasSearch = kind !== "menu" && (typed !== undefined || choices.length >= SEARCHABLE_FROM);
  const activeId = shown[active] && `${id}-${active}`;

  function onKeyDown(event: KeyboardEvent) {
    const step = { ArrowDown: 1, ArrowUp: shown.length - 1 }[event.key];
    if (step !== undefined) setActive((active + step) % shown.length || 0);
    else if (event.key === "Enter" && shown[active]) close(shown[active].value);
    else return;
    event.preventDefault();
  }

  return (
    <div onKeyDown={onKeyDown}>
      {about && <pre class="about">{about}</pre>}
      {hasSearch && (
        <div class="search">
          <Search />
          <input
            role="combobox"
            aria-expanded
            aria-label={title}
            aria-controls={id}
            aria-activedescendant={activeId}
            placeholder={placeholder ?? "Search"}
            autofocus={!isTouch.value}
            autocapitalize="off"
            spellcheck={false}
            value={query}
            onInput={(event) => {
              setQuery(event.currentTarget.value);
              setActive(0);
            }}
          />
        </div>
      )}
      <Choices id={id} label={title} choices={shown} active={active} onPick={close} takesFocus={!hasSearch} />
      {!shown.length && <p class="none">{query ? "Nothing matches." : placeholder ?? "There is nothing to choose."}</p>}
    </div>
  );
}

type ChoicesProps<Value> = {
  id: string;
  label: string;
  choices: readonly Choice<Value>[];
  active: number;
  onPick(value: Value): void;
  takesFocus?: boolean;
};

/** A list whose keys are handled by its owner. Its options have the ids `${id}-${index}`. */
export function Choices<Value>({ id, label, choices, active, onPick, takesFocus }: ChoicesProps<Value>) {
  useLayoutEffect(() => void document.getElementById(`${id}-${active}`)?.scrollIntoView({ block: "nearest" }), [
    active,
  ]);
  return (
    <ul
      id={id}
      class="choices"
      role="listbox"
      aria-label={label}
      hidden={!choices.length}
      tabindex={0}
      autofocus={takesFocus}
      aria-activedescendant={takesFocus ? `${id}-${active}` : undefined}
    >
      {choices.map(({ value, label, detail, icon: Icon, isCurrent }, index) => (
        <li
          key={index}
          id={`${id}-${index}`}
          role="option"
          aria-selected={index === active}
          onMouseDown={(event) => event.preventDefault()}
          onClick={() => onPick(value)}
        >
          {Icon && <Icon />}
          <span class="label">{label}</span>
          {detail && <small>{detail}</small>}
          {isCurrent && <Check class="current" role="img" aria-label="Current" />}
        </li>
      ))}
    </ul>
  );
}

function Dialog({ open: { id, title, body, close, kind = "", anchor } }: { open: Open }) {
  const element = useRef<HTMLDialogElement>(null);
  const isAnchored = anchor instanceof Element && !isNarrow.value;
  useLayoutEffect(() => {
    const dialog = element.current!;
    dialog.showModal();
    if (!kind && !isTouch.value) dialog.querySelector<HTMLElement>("input, textarea")?.focus();
    if (isAnchored) placeBeside(dialog, (anchor.closest("button") ?? anchor).getBoundingClientRect());
  }, []);
  return (
    <dialog
      ref={element}
      id={`dialog-${id}`}
      class={`${kind} ${isAnchored ? "anchored" : ""}`}
      aria-label={title}
      onClose={() => close()}
      onMouseDown={(event) => event.target === element.current && close()}
    >
      <div class="heading">
        <h2>{title}</h2>
        <Button class="quiet" icon={X} label="Close" onPress={() => close()} />
      </div>
      <div class="body">{body}</div>
    </dialog>
  );
}

function placeBeside(dialog: HTMLElement, anchor: DOMRect): void {
  const gap = 6;
  const { offsetWidth: width, offsetHeight: height } = dialog;
  const left = anchor.left + width + gap < innerWidth ? anchor.left : anchor.right - width;
  const top = anchor.bottom + height + 2 * gap < innerHeight ? anchor.bottom + gap : anchor.top - height - gap;
  dialog.style.inset = `${Math.max(gap, top)}px auto auto ${Math.max(gap, left)}px`;
}

export function Overlays() {
  return (
    <>
      {dialogs.value.map((open) => <Dialog key={open.id} open={open} />)}
      <div id="toasts" role="status">
        {toasts.value.map((shown) => (
          <div key={shown.text} class="toast" data-tone={shown.tone}>
            <p>
              <Prose text={shown.text} />
            </p>
            {shown.action && <Button onPress={() => (dismiss(shown), shown.action!.run())}>{shown.action.label}
            </Button>}
            <Button class="quiet" icon={X} label="Dismiss" onPress={() => dismiss(shown)} />
          </div>
        ))}
      </div>
    </>
  );
}
