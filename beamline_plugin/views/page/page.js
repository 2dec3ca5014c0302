let silenceMs = 10000  // The server speaks every second, so this is a cut link that nobody has reported.
const pasted = new Map()
let heard, watchdog, retry, isPasting, nAsked = 0

// Bokeh takes a button that is held for 0.3 s as a long press, and then ignores the drag of a careful hand.
Bokeh.require("core/ui_gestures").UIGestures.press_threshold = 60000

const model = (name) => Bokeh.documents[0].get_model_by_name(name)
const energies = () => document.getElementById("steps").textContent.split(" ").map(Number)
const ask = (request) => { model("requests").tags = [JSON.stringify(request), ++nAsked] }
const askOf = (element, value) => ask({...JSON.parse(element.dataset.ask), value})

// Replace a part of the page, and keep the focus and whatever is being typed there.
function replace(part, html) {
  const key = (control) => control.closest("[data-ask]")?.dataset.ask + control.tagName
  const old = document.activeElement, {value, defaultValue, selectionStart, selectionEnd} = old
  const focused = part.contains(old) && key(old)
  isPasting = true  // A field that is removed reports a change.
  part.innerHTML = html
  isPasting = false
  const again = focused && [...part.querySelectorAll("input, select, button")].find((one) => key(one) === focused)
  if (!again) return
  again.focus({preventScroll: true})
  if (again.type !== "text") return
  if (value !== defaultValue) again.value = value
  again.setSelectionRange(selectionStart, selectionEnd)
}

// Put the server's text in place, and give a receipt once the browser has painted.
window.paste = (board) => {
  const {id, html, number} = board.data
  id.forEach((name, index) => {
    if (pasted.get(name) === html[index]) return
    replace(document.getElementById(name), html[index])
    pasted.set(name, html[index])
    const link = name === "ready" && document.querySelector("#ready a")
    if (link) Object.assign(link, {search: location.search}).click()
  })
  const slider = document.querySelector("#stepper input"), steps = document.querySelector("#steps data")
  slider.max = energies().length - 1
  if (document.activeElement !== slider) slider.value = steps?.value ?? -1
  heard = new Date()
  clearTimeout(watchdog)
  retry = clearInterval(retry)
  document.getElementById("offline").hidden = true
  requestAnimationFrame(() => {
    board.tags = [number[0]]
    clearTimeout(watchdog)
    watchdog = setTimeout(goOffline, silenceMs)
  })
}

// Say that the page is stale, and reload it when the server is back.
window.goOffline = () => {
  if (retry) return
  const notice = document.getElementById("offline")
  const since = (heard ?? new Date()).toLocaleString("sv")  // which writes 2030-01-31 23:59:59
  notice.textContent = `Not connected since ${since}. This is the last state that arrived; the scan may have changed.`
  notice.hidden = false
  document.title = "Not connected"
  const probe = () => fetch("metadata", {signal: AbortSignal.timeout(4000)})
  retry = setInterval(() => probe().then((reply) => reply.ok && retry && location.reload(), () => {}), 5000)
}

function openTab(button) {
  const tab = document.body.dataset.tab === button.dataset.tab ? "" : button.dataset.tab
  document.body.dataset.tab = tab
  for (const other of document.querySelectorAll("nav [data-tab]")) other.ariaExpanded = other.dataset.tab === tab
  ask({do: "tab", tab})
}

// On a touch screen the plots lie under a cover, so that a swipe scrolls the page. A tap on it is passed on here.
function tap(frame, clientX, clientY) {
  const box = frame.getBoundingClientRect(), {x_range, y_range} = model("map")
  const at = ({start, end}, share) => start + share * (end - start)
  ask({do: "pick", x: at(x_range, (clientX - box.left) / box.width), y: at(y_range, (box.bottom - clientY) / box.height)})
  // On a small screen the answer covers the lower part, so the tapped place moves above it.
  if (matchMedia("(max-width: 700px)").matches) scrollBy(0, Math.max(clientY - 0.45 * innerHeight, 0))
}

// A page from another machine has no clipboard object, since it is plain HTTP.
function copy(button) {
  getSelection().selectAllChildren(document.getElementById("commands"))
  button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl-C"
}

addEventListener("click", ({target, clientX, clientY}) => {
  if (!heard) return
  const button = target.closest("button")
  if (button?.dataset.ask) askOf(button)
  else if (button?.dataset.tab) openTab(button)
  else if (button?.id === "copy") copy(button)
  else if (target.matches(".frame")) tap(target, clientX, clientY)
})

function send(field) {
  if (field.type === "text") field.defaultValue = field.value  // It is no longer being typed.
  askOf(field, field.type === "checkbox" ? field.checked : field.value)
}
addEventListener("change", ({target}) => target.dataset.ask && !isPasting && send(target))
// Text that `replace` put back raises no change event of its own.
const isUnsent = (field) => field.type === "text" && field.dataset.ask && field.value !== field.defaultValue
addEventListener("focusout", ({target}) => !isPasting && isUnsent(target) && send(target))
addEventListener("keyup", ({target, key}) => key === "Enter" && isUnsent(target) && send(target))

addEventListener("submit", (event) => {
  event.preventDefault()
  askOf(event.target, event.target.elements.value.value)
})

// The slider's first stop is the map, and the others are the images in the order of their energies.
addEventListener("input", ({target}) => {
  if (target.matches("#stepper input")) ask({do: "step", energy_ev: energies()[target.value] ?? null})
})
