"""The setup before the first step: settings, data loading, automatic defaults and the step budget."""
