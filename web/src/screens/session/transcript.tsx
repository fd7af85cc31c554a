// The scrolling transcript. It draws a window of the items, so a long session costs no more than a short one.
//
// The reader's place is kept in the view as an item and an offset. It is restored whenever the content changes size,
// and on a return from another tab or session.

import { ArrowDown, MessageSquare } from "lucide-preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { PAGE_ITEMS, type SessionView } from "@/store/view.ts";
import { Button, Empty, Loading } from "@/ui/controls.tsx";
import { report } from "@/ui/dialogs.tsx";
import { TranscriptItem } from "./items.tsx";

const NEAR_END_PIXELS = 40;
const ABOVE_MATCH_PIXELS = 80;

export function Transcript({ view, at }: { view: SessionView; at?: number }) {
  const scroller = useRef<HTMLDivElement>(null);
  const content = useRef<HTMLDivElement>(null);
  const placedAt = useRef(0);
  const [matchId, setMatchId] = useState<string>();
  const [isAtEnd, setAtEnd] = useState(true);
  const all = view.transcript.value;
  const { from, to, top } = view.reading.value;
  const shown = from === undefined
    ? all.slice(-PAGE_ITEMS)
    : all.filter(({ position }) => position >= from && position <= (to ?? Infinity));
  const hasEarlier = view.before.value !== null || shown[0] !== all[0];
  const hasLater = shown.at(-1) !== all.at(-1);
  const isLoaded = view.status.value !== null;
  const elements = () => [...content.current!.querySelectorAll<HTMLElement>(":scope > .item")];

  const isNearEnd = ({ scrollTop, scrollHeight, clientHeight }: Element) =>
    scrollHeight - scrollTop - clientHeight <= NEAR_END_PIXELS;

  function restorePlace() {
    const { top } = view.reading.peek();
    const box = scroller.current!;
    const anchor = top && elements().find((element) => element.dataset.id === top.id);
    if (anchor) box.scrollTop = anchor.offsetTop - top.offset;
    else if (!top) box.scrollTop = box.scrollHeight;
    placedAt.current = box.scrollTop;
    setAtEnd(isNearEnd(box));
  }

  function holdPlace() {
    const { scrollTop } = scroller.current!;
    const first = elements().find((element) =>
      element.offsetHeight && element.offsetTop + element.offsetHeight > scrollTop
    );
    const top = first && { id: first.dataset.id!, offset: first.offsetTop - scrollTop };
    view.reading.value = { from: shown[0]?.position, to, top };
  }

  function onScroll() {
    const box = scroller.current;
    if (!box) return; // the event comes a frame late, so the page may have been left
    if (Math.abs(box.scrollTop - placedAt.current) < 1) return; // it was this code that scrolled
    placedAt.current = box.scrollTop;
    setAtEnd(isNearEnd(box));
    if (hasLater || !isNearEnd(box)) holdPlace();
    else if (top) view.reading.value = {};
  }

  async function showEarlier() {
    holdPlace();
    if (shown[0] === all[0]) await view.loadEarlier();
    const earlier = view.transcript.value.filter(({ position }) => position < (shown[0]?.position ?? Infinity));
    view.reading.value = { ...view.reading.value, from: earlier.slice(-PAGE_ITEMS)[0]?.position ?? shown[0]?.position };
  }

  function showLater() {
    const later = all.filter(({ position }) => position > to!);
    view.reading.value = { ...view.reading.value, to: later[PAGE_ITEMS]?.position };
  }

  async function openAt(seq: number) {
    const match = await view.find(seq);
    if (!match) return;
    const slots = view.transcript.value;
    const index = slots.indexOf(match);
    const from = slots[Math.max(0, index - PAGE_ITEMS / 2)]?.position;
    view.reading.value = {
      from,
      to: slots[index + PAGE_ITEMS]?.position,
      top: { id: match.id, offset: ABOVE_MATCH_PIXELS },
    };
    setMatchId(match.id);
  }

  useLayoutEffect(restorePlace, [shown[0], shown.at(-1), matchId, !top]);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(restorePlace);
    observer.observe(content.current!);
    observer.observe(scroller.current!);
    return () => observer.disconnect();
  }, []);
  useEffect(() => void (at && isLoaded && report(() => openAt(at))), [at, isLoaded]);

  return (
    <div class="transcript-frame">
      <div ref={scroller} class="scrolls" tabindex={0} role="group" aria-label="Conversation" onScroll={onScroll}>
        <div
          ref={content}
          class="transcript column"
          onClickCapture={(event) =>
            (event.target as Element).closest(".fold > button, .item .more") && !view.status.peek()?.isWorking &&
            holdPlace()}
        >
          {hasEarlier && <Button class="page-on" onPress={showEarlier}>Show earlier</Button>}
          {shown.map((slot) => <TranscriptItem key={slot.id} slot={slot} view={view} isMatch={slot.id === matchId} />)}
          {hasLater && <Button class="page-on" onPress={showLater}>Show later</Button>}
          {!isLoaded && !view.problem.value && <Loading />}
          {isLoaded && !all.length && !hasEarlier && <Empty icon={MessageSquare} title="Nothing has been said yet." />}
        </div>
      </div>
      {top && (hasLater || !isAtEnd) && (
        <Button
          class="to-latest"
          icon={ArrowDown}
          onPress={() => view.reading.value = {}}
        >
          Latest
        </Button>
      )}
    </div>
  );
}
