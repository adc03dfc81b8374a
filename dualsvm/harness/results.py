from dualsvm.comparison.results import Report as Report
