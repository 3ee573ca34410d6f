site_name: Sergent
site_description: The transaction layer between an agent and your state
strict: true
use_directory_urls: false  # so that the pages can also be opened as files
hooks: [docs/repository_links.py]
exclude_docs: |
  *.py
  __pycache__/
watch: [sergent, sergent_observability, harness, spec, examples]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /repository/

theme:
  name: material
  font: false  # web fonts would come from another host
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.sections, navigation.tabs, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Switch to dark mode}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Switch to light mode}
extra_css: [site.css]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The same anchors as a code host makes, so that one link serves both.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., harness]
          options:
            docstring_style: google
            docstring_section_style: list
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false  # types are in the signatures
            filters: public
            preload_modules: [sergent_observability]  # sergent exports some of its names
            extensions: [docs/public_reference.py]
            show_attribute_values: false
            inherited_members: true
            merge_init_into_class: true
            show_if_no_docstring: true
            show_root_heading: true
            heading_level: 1
            show_source: false
            show_bases: false
            separate_signature: true
            show_signature_annotations: true
            signature_crossrefs: true
            show_symbol_type_heading: true
            line_length: 80

nav:
  - Start here:
      - index.md
      - choosing.md
      - tutorial.md
      - database.md
      - agents.md
      - glossary.md
  - Guide:
      - Describe your state:
          - scenes.md
          - operations.md
          - keys.md
          - text.md
      - Let a model change it:
          - runs.md
          - rounds.md
          - transactions.md
          - sessions.md
          - flows.md
          - skills.md
      - Share it with people:
          - concurrency.md
          - proposals.md
          - policy.md
      - Choose a model:
          - models.md
          - providers.md
          - local-models.md
  - Deploy:
      - Keep the state:
          - stores.md
          - tables.md
          - frameworks.md
          - folders.md
          - erasing.md
          - pooling.md
      - Serve it:
          - mcp.md
          - web.md
          - workers.md
      - See what happened:
          - records.md
          - report.md
  - Reference:
      - command.md
      - errors.md
      - Python API:
          - api/index.md
          - sergent: api/sergent.md
          - sergent.testing: api/sergent.testing.md
          - sergent.models: api/sergent.models.md
          - sergent.stores: api/sergent.stores.md
          - sergent.toolkits: api/sergent.toolkits.md
          - sergent.integrations.pydantic_ai: api/sergent.integrations.pydantic_ai.md
          - sergent.integrations.openai_agents: api/sergent.integrations.openai_agents.md
          - sergent.integrations.langchain: api/sergent.integrations.langchain.md
          - sergent.mcp: api/sergent.mcp.md
          - sergent.review: api/sergent.review.md
          - sergent.policy: api/sergent.policy.md
          - sergent.session: api/sergent.session.md
          - sergent.flows: api/sergent.flows.md
          - sergent.web: api/sergent.web.md
          - sergent.distributed: api/sergent.distributed.md
          - sergent_harness: api/sergent_harness.md
          - sergent_observability: api/sergent_observability.md
  - Internals:
      - architecture.md
      - benchmarks.md
      - Specification: repository/spec/README.md
