package cli

// commands are in the order of the overview.
var commands = []command{
	maintainCommand, reclusterCommand, indexesCommand, publishCommand, inspectCommand, verifyCommand,
	translateCommand, coverageCommand, applyCommand, trimCommand, restoreCommand, cleanupCommand,
	pinAddCommand, pinRenewCommand, pinReleaseCommand, pinListCommand,
	viewCreateCommand, viewQueryCommand, viewRefreshCommand, viewListCommand, viewDropCommand,
	jobPlanCommand, jobWorkCommand, jobCommitCommand, jobStatusCommand, jobAbortCommand,
}
