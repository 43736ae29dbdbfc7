# Settings for `lobenode serve`. Every key is optional, and but for `destinations` each is shown
# with its default. Relative paths start from this file's folder. `lobenode check` tests them.

listener:
  ae_title: LOBENODE      # the called AE title that senders must use
  host: 127.0.0.1         # 0.0.0.0 to take studies from other machines
  port: 11112
  allowed_callers: []     # calling AE titles, as [PACS, CT1]; required on any address but loopback
  allowed_addresses: []   # as [10.1.2.3, 10.1.9.0/24]; empty for any
  max_associations: 32
  max_object_mb: 2048     # an association that sends a larger object is broken off
  idle_seconds: 120       # as is one that is silent for this long
  tls:                    # {certificate: node.pem, key: node.key, trusted: senders-ca.pem}

storage:
  path: lobenode-data     # images, results and the database; holds patient data
  keep_days: 7            # images are deleted this long after delivery; measurements stay
  min_free_gb: 2          # with less free, images are refused and the sender keeps them
  database_url:           # postgresql://USER@HOST/DATABASE; empty for SQLite in the folder above
  database_password:      # {env: NAME} or {file: PATH}

scheduler:
  quiet_seconds: 30         # a study counts as complete when nothing has come for this long
  patience_seconds:         # or this long, while it has only thick or gapped series; 4 x the above
  job_timeout_seconds: 600  # an analysis that takes longer is killed and tried again
  retry_seconds: 5          # first wait after a failed delivery; doubles up to 15 minutes

# Regular expressions, matched against whole words of the SeriesDescription, without regard to
# case or accents. Geometry has the last word: see docs/series.md.
selection:
  prefer:
    - 'lungs?|chest\w*|thora\w*|tora\w*|thx|pulm\w*|lunge\w*|longen|poumons?|polmon\w*|pluc\w*'
    - 'par[ae]nch[yi]m[ae]?|mediastin\w*|srodpiersi\w*|klatk\w*|hrct|insp\w*|ctpa'
    - 'cap|c[-/ ]a[-/ ]p|tap|ch|lg'
    - '\u80f8\u90e8?|\u80ba\w*|\ud749\ubd80'   # in other scripts
    - '\u043b\u0435\u0433\u043a\w*|\u0433\u0440\u0443\u0434\u043d\w*'   # in other scripts
  avoid:                  # used only when nothing better is there
    - 'exp|exs?pir\w*|exsp|espir\w*|ex?p[ie]riu?m|wydech\w*'
    - '\u547c\u6c17|\u547c\u6c14|\u0432\u044b\u0434\u043e\u0445\w*'   # in other scripts
    - 'prone|decub\w*|bauchlage|procubitus|mono ?e\w*|suppress\w*'
  exclude:                # never used
    - 'scouts?|topogra\w*|locali[sz]er|surv+iew|scano\w*'
    - 'mips?|min ?ip'
    - '(pre)?monitoring|smart ?prep|locator|tracker'
    - 'dose (report|info|record)|iodine'

pipeline:
  engine: lobeprior       # or residual-2d, attention-2d, lungmask, totalsegmentator: docs/engines.md
  second_reader: residual-2d  # an engine that checks the first one's lung volumes, or none
  device: auto            # auto, cpu or cuda
  weights:                # a folder made by `lobenode train`; empty for the bundled weights
  models:                 # where `lobenode models install` puts weights; empty for the user's own

workers:                  # for the node and for `lobenode batch`
  jobs:                   # studies analysed at once: 1, or 4 on a cluster
  dask_address:           # tls://HOST:8786, or tcp://127.0.0.1:8786; empty for this machine
  tls:                    # {certificate: node.pem, key: node.key, trusted: cluster-ca.pem}

reports:
  severity_score: false   # the 0 to 25 score of opacity

matching:                 # see docs/size-matching.md
  equation: gli           # gli (GLI 2021) or ecsc (ERS/ECSC 1993)
  undersized_below: 0.8   # donor's predicted TLC over the recipient's
  oversized_above: 1.2
  small_chest_below: 0.6  # a side's cavity on CT over its predicted TLC; outside these, a warning
  large_chest_above: 1.1
  waiting_list:           # CSV or xlsx, instead of the list that is kept in the console

console:                  # the web console, /health and /metrics; see docs/console.md
  host: 127.0.0.1         # on any other address, the console needs tls
  port: 8112
  tls:                    # {certificate: console.pem, key: console.key}

# Of the routes that a study matches, the one of the highest priority applies. Without one, a study
# has priority 0 and goes to every destination.
routes: []
#  - calling_ae_title: ICUCT
#    description: donor   # a pattern on the study's or a series' description
#    priority: 10
#    destinations: [pacs]

sources: []               # archives for `lobenode pull`, if they are not destinations
#  - {name: archive, ae_title: ARCHIVE, host: 127.0.0.1, port: 104}

# With no destination, results stay in the storage folder.
destinations:
  - name: pacs
    ae_title: PACS
    host: 127.0.0.1
    port: 4242
    timeout_seconds: 60
    tls:                  # {trusted: pacs-ca.pem, certificate: node.pem, key: node.key}
    storage_commitment: false
    outputs: [seg, sr, pdf, image]  # and density-seg; see docs/dicom.md
    seg:
      type: binary                  # or labelmap
      transfer_syntax: explicit     # implicit or jpeg-2000; for a label map also rle or jpeg-ls
      empty_frames: true
    series_number: 9001             # of the first output; the others count on
    series_description: Lung lobes  # the kind, version and verdict are added
#  - name: web                      # by DICOMweb STOW-RS; the keys from `outputs` on apply too
#    url: https://pacs.example.org/dicom-web
#    username: lobenode
#    password: {file: pacs-password} # or token: {env: PACS_TOKEN}
