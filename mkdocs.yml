site_name: mptbayes
theme: readthedocs
nav:
  - index.md
  - Start: [first-analysis.md, classroom.md, glossary.md]
  - Worked analyses: [two-groups.md, mixed-design.md, covariates-and-items.md, absent-process.md, response-times.md]
  - Deciding: [choosing.md, trouble.md, guide.md]
  - Models and data: [library.md, models.md, files.md, migrating.md]
  - Planning: [designs.md, plans.md, studies.md]
  - What is computed: [methods.md, maximum-likelihood.md, marginal-and-classes.md, reference.md]
  - Evidence: [error-rates.md, reproductions.md, speed.md]
  - architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: { show_root_heading: true, show_root_full_path: false, show_source: false, heading_level: 3, members_order: source, filters: ["!^_"] }
