"""Reading a fitted model: formulas, explanations, plots and the HTML report."""
