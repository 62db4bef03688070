# Add to .gitlab-ci.yml. Subjects and limits come from [tool.tokstress] in pyproject.toml.
tokstress:
  image: python:3.12
  timeout: 20m
  interruptible: true
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0" # a shallow clone may lack the baseline
  before_script:
    # Put the path of your clone of tokstress here, or its git address.
    - pip install -e . path/to/tokstress
  script:
    # A pipeline for merged results tests the merge with the target's tip. Only there is the first variable set.
    - >-
      tokstress gate --budget 600
      --baseline-rev "${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}"
      --json out/tokstress.json --junit out/tokstress.xml --html out/tokstress.html
  artifacts:
    when: always
    expose_as: tokstress
    paths:
      - out/tokstress.html
      - out/tokstress.json
    reports:
      junit: out/tokstress.xml
