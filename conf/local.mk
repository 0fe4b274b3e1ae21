EXTRA_DIST += conf/rdmaechod.conf

monitoringdir = $(pkgdatadir)/monitoring
dist_monitoring_DATA = conf/grafana.json conf/prometheus.yml conf/rdmaecho.rules.yml

# A config that is already there may have been edited, so it is neither replaced nor removed.
install-data-local:
	$(MKDIR_P) "$(DESTDIR)$(sysconfdir)"
	test -e "$(DESTDIR)$(sysconfdir)/rdmaechod.conf" || \
		$(INSTALL_DATA) $(srcdir)/conf/rdmaechod.conf "$(DESTDIR)$(sysconfdir)"

uninstall-local:
	! cmp -s $(srcdir)/conf/rdmaechod.conf "$(DESTDIR)$(sysconfdir)/rdmaechod.conf" || \
		rm "$(DESTDIR)$(sysconfdir)/rdmaechod.conf"
