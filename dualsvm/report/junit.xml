<?xml version='1.0' encoding='utf-8'?>
{#- Each of `cases` is a name, a list of faults, the text to show beneath the faults, and seconds. #}
{%- set totals -%}
tests="{{ cases|length }}" failures="{{ cases|selectattr(1)|list|length }}" errors="0" time="{{ '%.3f'|format(cases|sum(3)) }}"
{%- endset %}
<testsuites {{ totals }}>
  <testsuite name="dualsvm" {{ totals }} skipped="0">
    <properties>
    {%- for name, version in versions.items() %}
      <property name="{{ name }}" value="{{ version }}" />
    {%- endfor %}
    </properties>
  {%- for name, faults, details, seconds in cases %}
    <testcase classname="dualsvm" name="{{ name }}" time="{{ '%.3f'|format(seconds) }}">
    {%- if faults %}
      <failure message="{{ faults[0] }}">
      {%- for line in faults + [""] + details.split("\n") %}{{ line }}{% if not loop.last %}
{% endif %}{% endfor -%}
      </failure>
    {% endif -%}
    </testcase>
  {%- endfor %}
  </testsuite>
</testsuites>

