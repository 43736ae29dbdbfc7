// Set by pdf.py, which hands over all text as data.
#let data = json(bytes(sys.inputs.content))
#let grey = luma(90)
#let levels = (pass: rgb("#1b6e3c"), review: rgb("#a85a00"), fail: rgb("#b3261e"))

#set document(title: data.title)
#set text(
  font: ("Arimo", "Noto Sans CJK JP", "Noto Sans Arabic", "Noto Sans Thai", "Noto Sans Devanagari"),
  size: 9pt,
)
#set page(paper: "a4", margin: (x: 14mm, top: 12mm, bottom: 16mm), footer: context {
  set text(size: 8pt, fill: grey)
  data.notice + h(1fr) + [Page #counter(page).display()]
})
#set par(spacing: 0.8em)
#show heading: it => block(above: 1.3em, below: 0.6em, text(size: 10.5pt, it.body))

// However many findings there are and however long the name, a sheet stays one page.
#let sheet(body) = layout(room => {
  let head = {
    text(size: 9pt, fill: grey, data.title)
    block(above: 0.9em, below: 1em, text(size: 13pt, weight: "bold", data.name))
    data.facts.map(((label, value)) => box(text(fill: grey, label + " ") + strong(value))).join(h(1.4em))
    line(length: 100%, stroke: 0.5pt + grey)
  }
  let factor = 1.0
  let set-at(factor) = block(width: room.width / factor, breakable: false, head + body)
  while factor > 0.3 and measure(set-at(factor)).height * factor > room.height { factor -= 0.04 }
  place(top + left, scale(factor * 100%, origin: top + left, reflow: true, set-at(factor)))
})

#let marked(item) = item.label + if item.marks != "" { super(typographic: false, "\u{202f}" + item.marks) }
#let figures(content) = table(
  columns: (auto, ..content.columns.map(_ => 1fr)),
  align: (x, y) => if x == 0 { left + horizon } else { right + if y == 0 { bottom } else { horizon } },
  inset: (x: 2pt, y: 3.4pt),
  stroke: (x, y) => (bottom: if y == 0 { 0.6pt + grey } else { 0.3pt + luma(215) }),
  fill: (x, y) => if x > 0 and content.columns.at(x - 1).colour == none { luma(244) },
  [],
  ..content.columns.map(column => {
    text(size: 8pt, weight: "bold", marked(column))
    block(above: 4pt, width: 100%, height: 3pt, fill: if column.colour != none { rgb(..column.colour) })
  }),
  ..content.rows.map(row => (marked(row), ..row.cells.map(cell => if cell == "" { [–] } else { cell }))).flatten(),
)

#let picture(item) = {
  let mark(side, letter) = place(side + horizon, pad(2pt, box(
    fill: black,
    inset: 2pt,
    text(fill: white, weight: "bold", letter),
  )))
  block(below: 3pt, {
    image(bytes(item.svg), format: "svg", width: 100%, alt: item.caption)
    mark(left, item.marks.first())
    mark(right, item.marks.last())
  })
  text(size: 7.5pt, fill: grey, item.caption)
}

#let histogram(content) = layout(room => {
  let (width, height) = (room.width - 34pt, 46mm)
  let (low, high) = content.range_hu
  let peak = calc.ceil(calc.max(1, ..content.curves.map(item => item.percent).flatten()) / 2) * 2
  let x(hu) = (hu - low) / (high - low) * width
  let y(percent) = (1 - percent / peak) * height
  let tick(words) = text(size: 7.5pt, fill: grey, words)
  pad(left: 28pt, top: 4pt, bottom: 24pt, block(width: width, height: height, {
    for hu in range(-1000, high, step: 100) {
      place(line(start: (x(hu), 0pt), end: (x(hu), height), stroke: 0.3pt + luma(220)))
      place(dx: x(hu) - 15pt, dy: height + 4pt, box(width: 30pt, align(center, tick(str(hu)))))
    }
    for percent in (0, peak / 2, peak) {
      place(dx: -30pt, dy: y(percent) - 3pt, box(width: 26pt, align(right, tick[#percent %])))
    }
    place(dy: height + 15pt, box(width: width, align(center, tick[HU, in steps of #content.step_hu])))
    for item in content.curves {
      let points = item.percent.enumerate().map(((n, p)) => (x(low + (n + 0.5) * content.step_hu), y(p)))
      place(curve(stroke: 1.2pt + rgb(..item.colour).darken(12%), curve.move(points.first()), ..points.map(curve.line)))
    }
    place(top + right, box(fill: white, inset: 4pt, align(left, stack(spacing: 4pt, ..content.curves.map(item => {
      box(width: 12pt, height: 5pt, fill: rgb(..item.colour)) + h(4pt) + item.label
    })))))
  }))
})

#sheet({
  let colour = levels.at(data.verdict.level)
  block(width: 100%, inset: 8pt, stroke: (left: 4pt + colour), fill: colour.lighten(92%), {
    text(size: 13pt, weight: "bold", fill: colour, data.verdict.title) + h(1em) + data.verdict.advice
    v(3pt)
    enum(spacing: 0.55em, ..data.findings)
  })
  if data.summary != none {
    let pictures = data.summary.pictures
    text(fill: grey, data.summary.source)
    grid(columns: pictures.map(item => item.aspect * 1fr), gutter: 4pt, ..pictures.map(picture))
    heading[Lobes]
    figures(data.summary.lobes)
    heading[Size, for transplant matching]
    figures(data.summary.size)
    text(fill: grey, data.summary.size_note)
  }
})

#if data.details != none {
  pagebreak()
  sheet({
    heading[Share of each lobe by density]
    if data.details.histogram.curves.len() > 0 { histogram(data.details.histogram) } else [Withheld.]
    heading[Further figures]
    figures(data.details.table)
    heading[Notes]
    data.details.method.map(words => par(text(fill: grey, words))).join()
  })
}
