"""Reads and works the page as a user would."""


def part(page, name):
    return page.locator(f'[data-part="{name}"]')


def column(section, number):
    return section.locator(f"tbody td:nth-child({number})").all_inner_texts()


def words(element):
    return " ".join(element.inner_text().split())


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def pick(picker, text):
    picker.locator("summary").click()
    picker.locator(".choices button", has_text=text).first.click()


def is_cut(page):
    """Whether the page, a table or a picker is wider than its box."""
    boxes = page.locator("html, .fitted, .fitted td, .picker summary, .choices button")
    return boxes.evaluate_all("(all) => all.some((box) => box.scrollWidth > box.clientWidth + 1)")
