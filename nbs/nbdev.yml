project:
  output-dir: _docs

website:
  title: "selfsum"
  site-url: "/"
  description: "Improve a summarizer from documents alone, with no reference summaries"
  repo-branch: main
  repo-url: ""

format-links:
  - html
  - format: commonmark
    text: Markdown
