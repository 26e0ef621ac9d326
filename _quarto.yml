project:
  type: website

format:
  html:
    theme: cosmo
    css: styles.css
    toc: true
    html-math-method: mathml
    tbl-colwidths: false
    grid:
      body-width: 1150px
      margin-width: 200px

website:
  navbar:
    search: true
  sidebar:
    style: floating

metadata-files: [nbdev.yml, sidebar.yml]
