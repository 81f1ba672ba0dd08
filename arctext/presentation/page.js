// A panel is one SVG picture. All panels lie on a sheet, which moves and scales behind the view.
"use strict";

const GAP = 36; // between a panel and the one that opens from it
const MARGIN = 12; // kept free at the edges of the view
const READABLE_SCALE = 0.7;
const LONGEST_TAP = 6; // a pointer that moves further is dragging
const KEY_STEP = 80;
const ZOOM_STEP = 1.5;

const element = (id) => document.getElementById(id);
const view = element("view");
const sheet = element("sheet");
const details = element("details");
const searchField = element("search");
const panels = [...sheet.querySelectorAll(".panel")];

const panelOf = (item) => item.closest(".panel");
const clamp = (value, lowest, highest) => Math.max(lowest, Math.min(value, highest));

// Boxes

const detailsOf = new Map(); // box -> text
const boxesOf = new Map(); // panel -> its boxes, by their numbers
const insideOf = new Map(); // box -> the panel that it opens
const openerOf = new Map(); // panel -> the box that opens it

/** Takes over the browser's tooltips, and orders the boxes from the top down for the Tab key and the search. */
function readBoxes(panel) {
  const boxes = [];
  for (const box of panel.querySelectorAll(".node")) {
    const anchor = box.querySelector("a");
    detailsOf.set(box, anchor.getAttribute("xlink:title"));
    anchor.removeAttribute("xlink:title");
    box.setAttribute("tabindex", 0);
    box.setAttribute("aria-describedby", "details");
    const name = box.querySelector("title").textContent; // such as "n12"
    boxes[Number(name.slice(1))] = box;
  }
  const level = (box) => Number(box.querySelector("text")?.getAttribute("y") ?? 0);
  for (const box of [...boxes].sort((a, b) => level(a) - level(b))) box.parentNode.append(box);
  for (const title of panel.querySelectorAll("title")) title.remove();
  boxesOf.set(panel, boxes);
}

function attachToOpener(panel) {
  const box = boxesOf.get(panels[panel.dataset.parent])[panel.dataset.box];
  insideOf.set(box, panel);
  openerOf.set(panel, box);
  box.classList.add("opens");
  box.setAttribute("role", "button");
  box.setAttribute("aria-expanded", false);
}

/** The boxes that must be open for this one to show, outermost first. */
function holdersOf(box) {
  const opener = openerOf.get(panelOf(box));
  if (!opener) return [];
  return [...holdersOf(opener), opener];
}

/** A panel's boxes, each followed by all that it holds. */
function everyBox(panel) {
  return [...panel.querySelectorAll(".node")].flatMap((box) => {
    if (!insideOf.has(box)) return [box];
    return [box, ...everyBox(insideOf.get(box))];
  });
}

// Panning and zooming

const camera = { x: 0, y: 0, scale: 1 }; // where the sheet's corner is in the view, and its magnification

function moveCamera(x, y, scale) {
  Object.assign(camera, { x, y, scale });
  sheet.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
  placeDetails();
}

function pan(right, down) {
  moveCamera(camera.x + right, camera.y + down, camera.scale);
}

function middleOf(item) {
  const { left, right, top, bottom } = item.getBoundingClientRect();
  return { x: (left + right) / 2, y: (top + bottom) / 2 };
}

/** The point, which is in the window, stays where it is. */
function zoomTo(scale, point) {
  const growth = scale / camera.scale;
  const corner = sheet.getBoundingClientRect();
  const x = camera.x + (corner.x - point.x) * (growth - 1);
  const y = camera.y + (corner.y - point.y) * (growth - 1);
  moveCamera(x, y, scale);
}

function zoom(factor, point = middleOf(view)) {
  zoomTo(clamp(camera.scale * factor, 0.001, 20), point);
}

function onSheet(item) {
  const corner = sheet.getBoundingClientRect();
  const { x, y, width, height } = item.getBoundingClientRect();
  const scale = camera.scale;
  return new DOMRect((x - corner.x) / scale, (y - corner.y) / scale, width / scale, height / scale);
}

function shownPanels() {
  return panels.filter((panel) => !panel.hidden);
}

/** The part of the sheet that the shown panels take. */
function extent() {
  const places = shownPanels().map(onSheet);
  const left = Math.min(...places.map((place) => place.left));
  const top = Math.min(...places.map((place) => place.top));
  const right = Math.max(...places.map((place) => place.right));
  const bottom = Math.max(...places.map((place) => place.bottom));
  return new DOMRect(left, top, right - left, bottom - top);
}

/** Shows the panels from their top at their whole width, and at no more than this scale. */
function showWidth(largestScale) {
  const { left, top, width } = extent();
  const room = view.clientWidth - 2 * MARGIN;
  const scale = Math.min(room / width, largestScale);
  const shareOnLeft = insideOf.size ? 0.05 : 0.5; // panels open to the right
  moveCamera(MARGIN + (room - width * scale) * shareOnLeft - left * scale, MARGIN - top * scale, scale);
}

function showTop() {
  showWidth(1);
}

function showAll() {
  showWidth(Math.min(2, (view.clientHeight - 2 * MARGIN) / extent().height));
}

/** Zooms until the box can be read, and centres it along each axis on which it is out of view. */
function bringIntoView(box) {
  const isTooWide = box.getBoundingClientRect().width > view.clientWidth;
  if (camera.scale < READABLE_SCALE || isTooWide) zoomTo(1, middleOf(box));
  const place = box.getBoundingClientRect();
  const frame = view.getBoundingClientRect();
  if (place.left < frame.left || place.right > frame.right) pan(middleOf(view).x - middleOf(box).x, 0);
  if (place.top < frame.top || place.bottom > frame.bottom) pan(0, middleOf(view).y - middleOf(box).y);
  if (isCovered(box)) closeIn(panelOf(box));
}

function bringWidthIntoView(panel) {
  const place = panel.getBoundingClientRect();
  const frame = view.getBoundingClientRect();
  if (place.width > frame.width) return;
  pan(clamp(0, frame.left - place.left, frame.right - place.right), 0);
}

// Details

let described = null; // the box whose details are shown

function showDetails(box) {
  described = box;
  details.hidden = !box;
  details.textContent = detailsOf.get(box) ?? "";
  placeDetails();
}

/** Below the box, or above it if there is no room. They go when the box leaves the view. */
function placeDetails() {
  if (!described) return;
  const place = described.getBoundingClientRect();
  details.hidden = !overlap(place, view.getBoundingClientRect());
  let top = place.bottom + 6;
  if (top + details.offsetHeight > innerHeight) top = place.top - 6 - details.offsetHeight;
  details.style.left = `${clamp(place.left, 0, innerWidth - details.offsetWidth)}px`;
  details.style.top = `${Math.max(top, 0)}px`;
}

function overlap(a, b) {
  return a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
}

// Opening and closing. The view never pans for it, so that a clicked box stays under the pointer.

const linkOf = new Map(); // open box -> the line to its panel

/** Opens a box in a shown panel, and closes the one that was open there. It may zoom out about the point. */
function openBox(box, point = middleOf(box)) {
  closeIn(panelOf(box));
  const panel = insideOf.get(box);
  panel.hidden = false;
  panel.style.left = `${leftOfPanel(box, point)}px`;
  makeRoomFor(panel, point);
  panel.style.top = `${topOfPanel(box)}px`;
  linkOf.set(box, drawLink(box));
  box.classList.add("open");
  box.setAttribute("aria-expanded", true);
}

/** Beside the box's panel if it can be read there. Otherwise over that panel, on the box's roomier side. */
function leftOfPanel(box, point) {
  const width = insideOf.get(box).offsetWidth;
  const opener = onSheet(box);
  const room = roomAround(point);
  const pointOnSheet = (point.x - sheet.getBoundingClientRect().x) / camera.scale;
  const furthest = pointOnSheet + room.right / Math.min(camera.scale, READABLE_SCALE) - width;
  const nearest = opener.right + MARGIN;
  if (nearest > furthest && room.left > room.right) return opener.left - MARGIN - width;
  return clamp(onSheet(panelOf(box)).right + GAP, nearest, furthest);
}

function roomAround(point) {
  const frame = view.getBoundingClientRect();
  return { left: point.x - frame.left - MARGIN, right: frame.right - MARGIN - point.x };
}

/** Zooms out until the panel's width is in the view, as long as it can still be read. */
function makeRoomFor(panel, point) {
  const place = panel.getBoundingClientRect();
  const room = roomAround(point);
  let factor = room.right / (place.right - point.x);
  if (place.right < point.x) factor = room.left / (point.x - place.left);
  const scale = Math.max(camera.scale * factor, READABLE_SCALE);
  if (scale < camera.scale) zoomTo(scale, point);
}

/** Level with the box, and as far as it can be in the view. */
function topOfPanel(box) {
  const height = insideOf.get(box).offsetHeight;
  const frame = onSheet(view);
  return clamp(onSheet(box).top - GAP, frame.top + MARGIN, frame.bottom - MARGIN - height);
}

function drawLink(box) {
  const from = onSheet(box);
  const to = onSheet(insideOf.get(box));
  const left = Math.min(from.right, to.right);
  const link = document.createElement("div");
  link.className = "link";
  link.style.left = `${left}px`;
  link.style.top = `${from.top + from.height / 2}px`;
  link.style.width = `${Math.max(from.left, to.left) - left}px`;
  insideOf.get(box).before(link);
  return link;
}

function closeIn(panel) {
  const box = panel.querySelector(".open");
  if (!box) return;
  closeIn(insideOf.get(box));
  insideOf.get(box).hidden = true;
  linkOf.get(box).remove();
  linkOf.delete(box);
  box.classList.remove("open");
  box.setAttribute("aria-expanded", false);
}

/** Closes a panel from within, and goes back to the box that opened it. */
function leave(panel) {
  const opener = openerOf.get(panel);
  if (!opener) return;
  closeIn(panelOf(opener));
  if (!overlap(opener.getBoundingClientRect(), view.getBoundingClientRect())) bringIntoView(opener);
  opener.focus();
}

function toggle(box, point) {
  if (linkOf.has(box)) closeIn(panelOf(box));
  else if (insideOf.has(box)) openBox(box, point);
}

function isCovered(box) {
  const shown = shownPanels();
  const above = shown.slice(shown.indexOf(panelOf(box)) + 1);
  return above.some((panel) => overlap(panel.getBoundingClientRect(), box.getBoundingClientRect()));
}

/** Opens the way to a box, and shows it with its details. */
function goTo(box) {
  for (const holder of holdersOf(box)) {
    if (linkOf.has(holder)) continue;
    bringIntoView(holder);
    openBox(holder);
  }
  if (camera.scale < 1) zoomTo(1, middleOf(box));
  bringWidthIntoView(panelOf(box));
  bringIntoView(box);
  showDetails(box);
}

// Matches: what a search finds, or the places of one line of a diff

let matches = [];
let current = -1;

function markMatches(boxes) {
  for (const item of document.querySelectorAll(".match, .holds, .chosen")) {
    item.classList.remove("match", "holds", "current", "chosen");
  }
  for (const box of boxes) {
    box.classList.add("match");
    for (const holder of holdersOf(box)) holder.classList.add("holds");
  }
  matches = boxes;
  current = -1;
}

function nextMatch(backwards) {
  if (!matches.length) return;
  matches[current]?.classList.remove("current");
  if (backwards) current = (current > 0 ? current : matches.length) - 1;
  else current = (current + 1) % matches.length;
  matches[current].classList.add("current");
  goTo(matches[current]);
  element("status").textContent = `${current + 1} of ${matches.length}`;
}

/** Marks the matches, and shows the first or the closed box that holds it. It opens nothing. */
function search() {
  const query = searchField.value.trim().toLowerCase();
  showDetails(null);
  if (!query) {
    markMatches([]);
    element("status").textContent = insideOf.size ? "Click a block to open it" : "";
    return;
  }
  const isMatch = (box) => `${box.textContent} ${detailsOf.get(box)}`.toLowerCase().includes(query);
  markMatches(everyBox(panels[0]).filter(isMatch));
  element("status").textContent = `${matches.length} found`;
  if (!matches.length) return;
  const closedHolder = holdersOf(matches[0]).find((holder) => !linkOf.has(holder));
  if (closedHolder) bringIntoView(closedHolder);
  else goTo(matches[0]);
}

function followNote(event) {
  const note = event.currentTarget;
  if (!note.classList.contains("chosen")) {
    searchField.value = "";
    markMatches(note.dataset.boxes.split(" ").map((number) => boxesOf.get(panels[0])[number]));
    note.classList.add("chosen");
  }
  nextMatch(event.shiftKey);
}

// Mouse and fingers

const pressed = new Map(); // the id of each pointer that is down -> where it is
let dragged = 0; // how far they have moved since the first went down
let mouse = { x: -1, y: -1 };

const pointOf = (event) => ({ x: event.clientX, y: event.clientY });
const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);

function onPointerDown(event) {
  if (event.button !== 0) return;
  if (!pressed.size) dragged = 0;
  pressed.set(event.pointerId, pointOf(event));
}

function onPointerUp(event) {
  pressed.delete(event.pointerId);
}

function onPointerMove(event) {
  const point = pointOf(event);
  if (pressed.has(event.pointerId)) drag(event.pointerId, point);
  // A picture that moves under a mouse at rest is no reason to describe another box.
  else if (distance(point, mouse) > 0) showDetails(event.target.closest(".node:not(.open)"));
  mouse = point;
}

/** One pointer pans. Of two, each zooms about the other. */
function drag(id, point) {
  const before = pressed.get(id);
  pressed.set(id, point);
  dragged += distance(before, point);
  const other = [...pressed.values()].find((each) => each !== point);
  if (other) {
    zoom(Math.max(distance(point, other), 1) / Math.max(distance(before, other), 1), other);
  } else if (dragged > LONGEST_TAP) {
    pan(point.x - before.x, point.y - before.y);
  }
}

function onClick(event) {
  const isFromKeyboard = event.detail === 0;
  if (dragged > LONGEST_TAP && !isFromKeyboard) return;
  if (event.target.matches(".close")) {
    leave(panelOf(event.target));
    return;
  }
  const box = event.target.closest(".node");
  toggle(box, pointOf(event));
  // Details could cover what has opened, and a mouse has already shown them.
  const isSeen = linkOf.has(box) && event.pointerType === "mouse";
  showDetails(isSeen ? null : box);
}

function onWheel(event) {
  event.preventDefault();
  const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? event.deltaY : 25 * event.deltaY;
  zoom(Math.exp(-0.002 * pixels), pointOf(event));
}

// Keyboard

const KEYS = new Map([
  ["ArrowLeft", () => pan(KEY_STEP, 0)],
  ["ArrowRight", () => pan(-KEY_STEP, 0)],
  ["ArrowUp", () => pan(0, KEY_STEP)],
  ["ArrowDown", () => pan(0, -KEY_STEP)],
  ["PageUp", () => pan(0, view.clientHeight - KEY_STEP)],
  ["PageDown", () => pan(0, KEY_STEP - view.clientHeight)],
  ["Home", showTop],
  ["+", () => zoom(ZOOM_STEP)],
  ["=", () => zoom(ZOOM_STEP)],
  ["-", () => zoom(1 / ZOOM_STEP)],
  ["/", () => searchField.select()],
]);

function onKeyDown(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape") {
    showDetails(null);
    leave(shownPanels().at(-1));
  } else if (event.target === searchField) {
    if (event.key === "Enter") nextMatch(event.shiftKey);
  } else if (insideOf.has(event.target) && ["Enter", " "].includes(event.key)) {
    toggle(event.target);
    if (linkOf.has(event.target)) insideOf.get(event.target).querySelector(".node")?.focus();
  } else if (KEYS.has(event.key)) {
    event.preventDefault();
    KEYS.get(event.key)();
  }
}

/** The view follows the keyboard's focus. A click also gives the focus, and must move nothing. */
function onFocus(event) {
  if (!event.target.matches(":focus-visible")) return;
  bringIntoView(event.target);
  showDetails(event.target.closest(".node"));
}

// Start

panels.forEach(readBoxes);
panels.slice(1).forEach(attachToOpener);

element("in").addEventListener("click", () => zoom(ZOOM_STEP));
element("out").addEventListener("click", () => zoom(1 / ZOOM_STEP));
element("fit").addEventListener("click", showAll);
element("top").addEventListener("click", showTop);
searchField.addEventListener("input", search);
for (const note of document.querySelectorAll("aside button")) note.addEventListener("click", followNote);
view.addEventListener("pointerdown", onPointerDown);
view.addEventListener("click", onClick);
view.addEventListener("wheel", onWheel, { passive: false });
view.addEventListener("focusin", onFocus);
document.addEventListener("pointermove", onPointerMove);
document.addEventListener("pointerup", onPointerUp);
document.addEventListener("pointercancel", onPointerUp);
document.addEventListener("keydown", onKeyDown);

showTop();
search();
