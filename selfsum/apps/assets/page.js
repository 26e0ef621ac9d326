const byId = id => document.getElementById(id)
const form = byId("form"), text = byId("document"), given = byId("summary"), source = byId("source")
const checking = () => form.elements.task.value === "check"
const counted = (count, thing) => `${count.toLocaleString("en")} ${thing}${count === 1 ? "" : "s"}`
const wordsOf = value => counted(value.match(/\S+/g)?.length ?? 0, "word")
const element = (tag, properties) => Object.assign(document.createElement(tag), properties)

let about = {}  // what this server offers; it has a `caution` if it has a checker
let rows = []  // of the file that is open
let filled = {}  // what a file or an example put in the form
let nextExample = 2  // the README's article comes first
let running = null  // stops the request that is under way

// The form

function refresh() {
  const untouched = text.value === filled.document
  byId("count").textContent = text.value.trim() ? wordsOf(text.value) : ""
  byId("example").hidden = Boolean(text.value.trim()) && !(untouched && filled.isExample)  // it would replace their text
  byId("example").textContent = untouched && filled.isExample ? "Another example" : "Try an example"
  byId("given").hidden = !checking()
  byId("lengths").hidden = checking() || !about.lengths
  byId("go").textContent = checking() ? "Check" : "Summarize"
}

function fill(row, isExample = false) {
  const theirs = given.value.trim() && given.value !== filled.summary
  text.value = row.document
  text.setSelectionRange(0, 0)
  text.scrollTop = 0
  if (!theirs) given.value = row.summary ?? ""
  filled = { document: text.value, summary: theirs ? null : given.value, isExample }
  byId("result").hidden = true
  refresh()
}

function offer(found, notices) {
  rows = found
  byId("rows").replaceChildren(...rows.map(row => new Option(`${row.id}: ${[...row.document.slice(0, 200)].slice(0, 90).join("")}`)))
  byId("choice").hidden = rows.length < 2
  byId("notices").textContent = notices.join("\n")
}

function complain(message, field) {
  byId("error").textContent = message
  byId("error").scrollIntoView({ block: "nearest" })
  field?.focus()
}

// Requests

async function answerTo(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new Error("The server does not answer. Is selfsum serve still running? Your text is still here.")
  })
  if (response.ok) return response.json()
  const refusal = await response.json().catch(() => ({}))
  throw new Error(refusal.detail ?? `The server failed, with status ${response.status}. Its terminal may say why.`)
}

// Gives the server's answer, or nothing if it failed or was cancelled. A new request replaces the one before.
async function ask(doing, path, method, type, body) {
  running?.abort()
  const own = running = new AbortController(), began = Date.now()
  const clock = setInterval(() => byId("seconds").textContent = `${Math.round((Date.now() - began) / 1000)} s`, 1000)
  byId("error").textContent = byId("seconds").textContent = ""
  showWork(doing)
  try {
    return await answerTo(path, { method, body, headers: { "Content-Type": type }, signal: own.signal })
  } catch (error) {
    if (!own.signal.aborted) complain(error.message)
  } finally {
    clearInterval(clock)
    if (running === own) showWork("")
  }
}

function showWork(doing) {
  byId("working").hidden = !doing
  byId("doing").textContent = doing
  byId("result").ariaBusy = Boolean(doing)
  if (doing) byId("working").scrollIntoView({ block: "nearest" })
}

async function openFile([file, ...others]) {
  if (!file) return
  if (file.size > about.bytes) {
    return complain(`${file.name} has ${counted(file.size, "byte")}, and the server takes ${counted(about.bytes, "byte")} (max_body_bytes).`)
  }
  const content = await file.arrayBuffer().catch(() => complain(`${file.name} cannot be opened. Drop a file, not a folder.`))
  const path = `page/file?${new URLSearchParams({ name: file.name })}`
  const read = content && await ask(`Reading ${file.name}…`, path, "PUT", "application/octet-stream", content)
  if (!read) return
  if (!read.rows.some(row => row.document.trim())) return complain(`${file.name} holds no text. ${read.notices}`)
  const notices = [`From ${file.name}.`, read.notices.trim()]
  if (read.rows.length > about.rows) notices.push(`These are its first ${counted(about.rows, "row")}. The command selfsum summarize takes them all.`)
  if (others.length) notices.push("The page takes one file at a time, and has opened the first.")
  offer(read.rows.slice(0, about.rows), notices.filter(Boolean))
  fill(rows[0])
  byId(rows.length > 1 ? "rows" : "go").focus()
}

async function submit() {
  if (!text.value.trim()) return complain("Paste a document first, or open a file.", text)
  if (checking() && !given.value.trim()) return complain("Paste the summary that you want checked.", given)
  const words = Number(form.elements.words.value) || null, summary = checking() ? given.value : ""
  const pasted = { document: text.value, summary, words, from_file: text.value === filled.document }
  let answer = await review(pasted)
  // A model that does not verify gives no evidence, so its summary is checked as any other would be.
  if (answer && !answer.claims.length && about.caution) {
    show(answer, pasted)
    answer = await review({ ...pasted, summary: answer.summary })
  }
  if (answer) show(answer, pasted)
}

async function review(pasted) {
  const doing = `${pasted.summary ? "Checking the summary against" : "Summarizing"} ${wordsOf(pasted.document)}…`
  const answer = await ask(doing, "page/review", "POST", "application/json", JSON.stringify({ pasted }))
  if (!answer) return
  if (!answer.summary.trim()) return complain(answer.problem ? `The model gave no usable answer (${answer.problem}).` : "The summary has no text.")
  const sent = element("template", { innerHTML: answer.verdicts }).content  // the server has escaped the texts in it
  return { summary: answer.summary, sent, claims: [...sent.querySelectorAll(".claim")], checked: Boolean(pasted.summary) }
}

// The result

function show({ summary, sent, claims, checked }, pasted) {
  claims.forEach(prepare)
  byId("heading").textContent = pasted.summary ? "Checked summary" : "Summary"
  byId("tally").textContent = [wordsOf(summary), ...tally(claims)].join(" · ")
  byId("written").textContent = summary
  byId("copy").textContent = "Copy"
  byId("claims").replaceChildren(sent.querySelector("style"), ...claims)
  source.replaceChildren(sent.querySelector("details > p"))
  byId("caution").textContent = checked ? about.caution : "Read the evidence before you rely on a sentence."
  byId("review").hidden = !claims.length
  byId("result").hidden = false
  choose(Math.max(claims.findIndex(claim => claim.matches(".flagged")), 0) + 1)
  byId("heading").focus({ preventScroll: true })
  byId("result").scrollIntoView()
}

function tally(claims) {
  if (!claims.length) return ["not checked"]
  const [flagged, narrow] = [".flagged", ".narrow"].map(kind => claims.filter(claim => claim.matches(kind)).length)
  const found = flagged ? `${flagged} of ${counted(claims.length, "sentence")} not supported` : "no sentence flagged"
  return narrow ? [found, `${narrow} to read again`] : [found]
}

function prepare(claim, index) {
  const [said, evidence] = claim.children, number = index + 1
  const wording = part => [...part.querySelectorAll("p")].map(own => own.textContent).join(" ")
  evidence.className = "evidence"
  if (wording(said) === wording(evidence)) evidence.replaceChildren(element("small", { textContent: "Word for word in the document" }))
  const button = element("button", { textContent: number, ariaLabel: `Show the evidence for sentence ${number}` })
  button.onfocus = () => choose(number)
  claim.onclick = () => {
    if (!getSelection().isCollapsed && claim.contains(getSelection().anchorNode)) return  // they are selecting its text
    choose(number)?.scrollIntoView({ block: "nearest" })
  }
  claim.prepend(button)
}

// Lights a sentence and its evidence, and gives the first of the evidence.
function choose(number) {
  const marks = [...source.querySelectorAll(`mark[data-for~="${number}"]`)]
  for (const own of document.querySelectorAll(".chosen")) own.classList.remove("chosen")
  for (const own of [document.querySelectorAll(".claim")[number - 1], ...marks]) own?.classList.add("chosen")
  if (marks.length) source.scrollTop = marks[0].offsetTop - source.clientHeight / 4
  return marks[0]
}

// Events

form.oninput = refresh
form.onsubmit = event => {
  event.preventDefault()
  submit()
}
form.onkeydown = event => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return
  event.preventDefault()
  submit()
}
text.oninput = () => {
  if (rows.length < 2) offer([], [])
}
byId("example").onclick = () => {
  offer([], ["This article of the bundled sample is model-written and fictional."])
  fill(about.examples[nextExample++ % about.examples.length], true)
  submit()
}
byId("open").onclick = () => byId("file").click()
byId("file").onchange = ({ target }) => {
  openFile([...target.files])
  target.value = ""  // so that the same file can be chosen again
}
byId("rows").onchange = ({ target }) => {
  running?.abort()
  fill(rows[target.selectedIndex])
}
byId("cancel").onclick = () => {
  running.abort()
  byId("go").focus()
}
byId("copy").onclick = async ({ target }) => {
  try {
    await navigator.clipboard.writeText(byId("written").textContent)
    target.textContent = "Copied"
  } catch {  // a browser withholds the clipboard from a page that came from another machine unencrypted
    getSelection().selectAllChildren(byId("written"))
    target.textContent = "Selected for copying"
  }
}
source.onclick = ({ target }) => {
  const number = parseInt(target.closest("mark")?.dataset.for)
  if (number && getSelection().isCollapsed) document.querySelectorAll(".claim > button")[number - 1].focus()
}
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, event => {
    if (!event.dataTransfer.types.includes("Files")) return
    event.preventDefault()
    document.body.classList.toggle("dropping", type === "dragover")
    if (type === "drop") openFile([...event.dataTransfer.files])
  })
}

byId("api").open = location.hash === "#api"
answerTo("page/about").then(answer => {
  about = answer
  byId("file").accept = about.suffixes.join()
  byId("tasks").hidden = !about.caution
  refresh()
}, error => complain(error.message))
