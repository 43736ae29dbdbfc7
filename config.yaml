# Settings for `lobenode serve`. Every key is optional, and but for `destinations` each is shown
# with its default. Relative paths start from this file's folder.

listener:
  ae_title: LOBENODE      # the called AE title that senders must use
  host: 127.0.0.1         # 0.0.0.0 to take studies from other machines
  port: 11112
  allowed_callers: []     # calling AE titles, as [PACS, CT1]; required on any address but loopback
  max_associations: 32

storage:
  path: lobenode-data     # images, results and the database; holds patient data

scheduler:
  quiet_seconds: 30         # a study counts as complete when nothing has come for this long
  job_timeout_seconds: 600  # an analysis that takes longer is killed and tried again
  retry_seconds: 5          # first wait after a failed delivery; doubles up to 15 minutes

# Regular expressions, matched against whole words of the SeriesDescription, without regard to
# case or accents. Geometry has the last word: see docs/series.md.
selection:
  prefer:
    - 'lungs?|chest|thora\w*|tora\w*|pulm\w*|lunge\w*|poumons?|polmon\w*|pluca'
    - 'par[ae]nch\w*|hrct|insp\w*'
  avoid:                  # used only when nothing better is there
    - 'exp|exs?pir\w*|exsp|espir\w*'
    - 'prone|decub\w*'
  exclude:                # never used
    - 'scout|topogra\w*|locali[sz]er|surview|scano\w*'
    - 'mips?|min ?ip'
    - '(pre)?monitoring|smart ?prep|locator|tracker'
    - 'dose (report|info|record)|vnc|iodine'

pipeline:
  engine: lobeprior
  device: auto            # auto, cpu or cuda
  weights:                # a folder made by `lobenode train`; empty for the bundled weights

matching:                 # for `lobenode match`: see docs/size-matching.md
  equation: gli           # gli (GLI 2021) or ecsc (ERS/ECSC 1993)
  undersized_below: 0.8   # donor's predicted TLC over the recipient's
  oversized_above: 1.2
  small_chest_below: 0.6  # a side's cavity on CT over its predicted TLC; outside these, a warning
  large_chest_above: 1.1

# Each destination gets every SEG and SR. With none, results stay in the storage folder.
destinations:
  - name: pacs
    ae_title: PACS
    host: 127.0.0.1
    port: 4242
    timeout_seconds: 60
