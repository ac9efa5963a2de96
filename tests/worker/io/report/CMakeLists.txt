thaw_test(report_test SOURCES report_test.cc LINKS thaw_report)
